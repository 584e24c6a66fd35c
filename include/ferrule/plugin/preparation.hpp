#pragma once

#include <ferrule/plugin/call.hpp>

#include <cstddef>
#include <stdexcept>
#include <string_view>

namespace ferrule::plugin {

/// What an operator is told before its first run, so that it can rearrange its weights.
class Preparation {
 public:
  explicit Preparation(const FerrulePreparation& preparation) : abi_(&preparation) {}

  /// On the host; false for an input that is no constant.
  TensorView constant(size_t input) const { return TensorView(abi_->inputs[checked(input)]); }
  /// The only one that this operator will run.
  std::string_view tactic() const { return abi_->tactic; }
  DLDevice device() const { return abi_->device; }

  /// Says that neither the operator nor its tactic will read this constant again, so that its memory can be freed. The
  /// operator must have a `restore` that writes its bytes back.
  void release(size_t input) const { abi_->released[checked(input)] = 1; }

 private:
  size_t checked(size_t input) const {
    if (input >= abi_->inputCount) throw std::out_of_range("the operator has no such input to prepare");
    return input;
  }

  const FerrulePreparation* abi_;
};

}  // namespace ferrule::plugin
