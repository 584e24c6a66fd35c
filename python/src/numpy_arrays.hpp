/// NumPy's arrays through its own C API, which takes a fraction of the buffer protocol's time. NumPy is imported only
/// when an array must be made.
#pragma once

#include <nanobind/nanobind.h>
#include <ferrule/tensor.hpp>

#include <memory>

#include "gil.hpp"

namespace ferrule::python {

namespace nb = nanobind;

/// An owner that lets go of Python's objects under the GIL, on whatever thread the last tensor ends.
template <class Release>
std::shared_ptr<void> pythonOwner(void* held, Release release) {
  return {held, [release](void* object) {
            if (!nb::is_alive()) return;
            const GilHeld gil;
            release(object);
          }};
}

inline std::shared_ptr<void> ownerOf(nb::handle object) {
  return pythonOwner(object.inc_ref().ptr(), [](void* held) { Py_DECREF(static_cast<PyObject*>(held)); });
}

/// Subclasses count.
bool isNumpy(nb::handle array);

/// False unless the array is contiguous, aligned, and of a plain type in this machine's byte order. `view` points into
/// it.
bool describePlainNumpy(nb::handle array, bool mustBeWritable, DLTensor& view);

/// The same for a writable array, or absent. A tensor that is `borrowed` does not keep the array alive.
Tensor viewPlainNumpy(nb::handle array, bool borrowed);

/// Views a host tensor, with its elements taken as `type`, which is not bfloat16.
nb::object makeNumpy(const Tensor& tensor, DataType type);

}  // namespace ferrule::python
