/// Python's arrays as tensors, and back.
#pragma once

#include <nanobind/nanobind.h>
#include <ferrule/tensor.hpp>

#include <string_view>

namespace ferrule::python {

namespace nb = nanobind;

struct ImportOptions {
  /// What an error calls the array: `input "x"`, or with no name, `input 2`.
  const char* role = nullptr;
  std::string_view name = {};
  size_t position = 0;
  bool writable = false;
  /// The stream that will read a CUDA array; null is the default one.
  void* stream = nullptr;
  /// What a Python number or list becomes; by default int64 or float32.
  DataType plainType = DataType::kNone;
  /// Whether the caller holds the array for as long as the tensor lives, so that the tensor need not.
  bool borrowed = false;
};

/// Views `array` without a copy where it can. The tensor keeps the array alive.
Tensor toTensor(nb::handle array, const ImportOptions& options = {});

/// The quickest look at an array, which `view` points into. False for one that needs `toTensor`.
bool describeArray(nb::handle array, bool mustBeWritable, void* stream, DLTensor& view);

/// Makes a ferrule.Tensor of an array.
Tensor toTrackedTensor(nb::handle array);

/// Tells the library whose memory it is that `array` is written to, so that PyTorch's autograd notices.
void noteWrite(nb::handle array);
void noteWrite(const Tensor& tensor);

/// Views a host tensor.
nb::object toNumpy(const Tensor& tensor);

/// Takes `exported` over. A consumer of DLPack before version 1 needs a capsule that is not versioned.
nb::object toCapsule(DLManagedTensorVersioned* exported, bool isVersioned);

/// Calls `callable` under the GIL, from any thread. What it raises is printed.
std::function<void()> callbackOf(nb::handle callable);

/// Makes outputs of the same kind as a call's inputs.
class OutputKind {
 public:
  /// The first array that is on a device decides; failing that, the first that is not NumPy's.
  void notice(nb::handle array, const Tensor& tensor);

  nb::object convert(const Tensor& tensor) const;

  /// For an output in the array `buffer` that the caller gave, whose tensor is `whole`.
  static nb::object within(nb::handle buffer, const Tensor& whole, const Tensor& tensor);

 private:
  nb::object convert_;
  const DLPackExchangeAPI* exchange_ = nullptr;  ///< What makes host arrays, in place of `convert_`.
  bool isOwn_ = false;
  bool isSettled_ = false;
};

}  // namespace ferrule::python
