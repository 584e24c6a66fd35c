#pragma once

#include <ferrule/operator.hpp>
#include <ferrule/operator_schema.hpp>

#include <map>
#include <mutex>
#include <string>
#include <string_view>

#include "shim.hpp"

namespace ferrule::pytorch {

/// One overload of an operator in PyTorch. Its arguments are the inputs, then the fields; each is optional unless the
/// operator requires it. Thread-safe.
class Kernel {
 public:
  /// With `takesNumbers`, host scalars arrive as numbers and not as tensors.
  Kernel(OperatorSchema schema, bool takesNumbers);

  /// Takes the arguments over, and leaves the results in their place.
  void call(Value* stack);

 private:
  std::string label() const { return qualifiedName(schema_.creator->nameSpace, schema_.creator->name); }
  Operator operatorFor(std::string_view packedFields);
  DLDevice deviceOf(std::span<const Tensor> inputs) const;
  Tensor view(TensorObject* tensor, size_t input) const;
  [[noreturn]] void refuse(size_t input, const std::string& why) const;

  const Shim& shim_ = Shim::get();
  OperatorSchema schema_;
  bool takesNumbers_;
  std::mutex mutex_;
  std::map<std::string, Operator, std::less<>> operators_;  ///< By their packed fields.
};

}  // namespace ferrule::pytorch
