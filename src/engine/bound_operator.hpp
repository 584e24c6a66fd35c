#pragma once

#include <ferrule/device.hpp>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "engine/instance.hpp"

namespace ferrule::detail {

/// One tactic of an operator, at one set of input ranks, with its kernels loaded on a device. Immutable.
class FERRULE_API BoundOperator {
 public:
  /// An empty `tactic` is the default for `device`. `code`, if given, is a readier form of the tactic's kernels.
  BoundOperator(std::string label, std::shared_ptr<const Instance> instance, std::span<const InputSignature> inputs,
                const std::string& tactic, transport::Device& device, const transport::KernelCode* code = nullptr);

  /// From an engine file's formulas and kernels alone.
  BoundOperator(std::string label, Plan plan, transport::Device& device, const transport::KernelCode& code);

  /// The same for inputs of other ranks. Throws if that changes what a schedule was made from.
  std::shared_ptr<const BoundOperator> atRanks(std::span<const InputSignature> inputs) const;

  /// What errors call it: `node "decode" (acme::Decode)`.
  const std::string& label() const { return label_; }
  /// Has one tactic.
  const Plan& plan() const { return plan_; }
  const format::TacticT& tactic() const { return plan_.tactics[0]; }
  transport::Device& device() const { return *device_; }
  FerruleRun function() const { return function_; }
  const void* self() const { return instance_->self(); }

  std::unique_ptr<transport::Kernel> kernel(size_t launch) const;

 private:
  void loadKernels(const transport::KernelCode& code);

  std::string label_;
  std::shared_ptr<const Instance> instance_;
  Plan plan_;
  std::shared_ptr<transport::Device> device_;
  FerruleRun function_ = nullptr;
  std::shared_ptr<const transport::Module> module_;
};

FERRULE_API std::string labelOf(const std::string& node, const std::string& nameSpace, const std::string& op);

}  // namespace ferrule::detail
