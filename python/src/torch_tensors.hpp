/// What DLPack does not say of a torch tensor: whether it has memory, a pending negation, and what autograd knows.
/// All of these need the GIL.
#pragma once

#include <nanobind/nanobind.h>
#include <ferrule/tensor.hpp>

namespace ferrule::python {

namespace nb = nanobind;

/// Subclasses count. It imports nothing.
bool isTorchType(nb::handle type);

/// Whether `view`, which PyTorch gave for `tensor`, can be used as it is. It runs no Python, and says no when in doubt.
bool isPlainTorch(nb::handle tensor, const DLTensor& view, bool writable);

/// For any other: a torch tensor of the same values that can be. Raises ValueError with the reason if there is none.
nb::object shareableTorch(nb::handle tensor, bool writable);

/// Counts a write, as PyTorch's own operators do, so that autograd refuses a value that it saved before.
void bumpTorchVersion(nb::handle tensor);

}  // namespace ferrule::python
