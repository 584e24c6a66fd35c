/// The parts of the extension modules that have files of their own.
#pragma once

#include <nanobind/nanobind.h>
#include <ferrule/tensor.hpp>

#include <string>
#include <string_view>

namespace ferrule::python {

namespace nb = nanobind;

void bindDefinitions(nb::module_& module);
void bindOperator(nb::module_& module);
void bindPlugins(nb::module_& module);
void bindTargets(nb::module_& module);
void bindTensor(nb::module_& module);
void bindTransports(nb::module_& module);

/// A model's names need not be UTF-8, so their other bytes pass as surrogates, as those of files' names do.
nb::str strOf(std::string_view name);
std::string textOf(nb::handle object);

/// With None for a dimension that is not known.
nb::tuple tupleOf(const Shape& shape);

/// The native handle of None, a ferrule.Stream or an integer.
void* streamOf(nb::handle stream);

/// Makes `multiprocessing` send tensors in shared memory by their descriptors, once there is such a tensor.
Tensor noticingSharedMemory(Tensor tensor);

inline void* pointerOf(uintptr_t address) {
  return reinterpret_cast<void*>(address);  // NOLINT(performance-no-int-to-ptr)
}

}  // namespace ferrule::python
