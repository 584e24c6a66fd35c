/// DLPack's table of C functions, through which a library such as PyTorch lends its tensors without a Python call.
#pragma once

#include <nanobind/nanobind.h>
#include <ferrule/tensor.hpp>

namespace ferrule::python {

namespace nb = nanobind;

struct ArrayType {
  const DLPackExchangeAPI* exchange = nullptr;  ///< Its table, if it has one.
  bool isTorch = false;
};

/// Quick for the types that were asked about last.
ArrayType arrayTypeOf(nb::handle array);

/// Whether a tensor that `exchange` gave can be read on `stream` at once. The table orders no streams.
bool isReadyOn(const DLPackExchangeAPI& exchange, const DLTensor& tensor, void* stream);

}  // namespace ferrule::python
