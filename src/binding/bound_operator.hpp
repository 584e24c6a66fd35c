#pragma once

#include <ferrule/device.hpp>

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "definition/instance.hpp"
#include "definition/plan_recorder.hpp"

namespace ferrule::detail {

/// Binds operators to one device, and spares each the work that an earlier one had done. Their instances must outlive
/// it.
class BindingCache {
 public:
  explicit BindingCache(transport::Device& device) : device_(device), machine_(Machine::of(device.info())) {}

 private:
  friend class BoundOperator;

  transport::Device& device_;
  Machine machine_;
  PlanRecorder recorder_;
  std::map<std::pair<const FerruleModule*, const transport::KernelCode*>, std::shared_ptr<const transport::Module>>
      modules_;
  std::set<std::pair<const Plan*, const transport::Module*>> checked_;
};

/// One tactic of an operator, at one set of input ranks, with its kernels loaded on a device. Immutable.
class FERRULE_API BoundOperator {
 public:
  /// Few labels are ever read, so they are made on demand.
  using Label = std::function<std::string()>;

  /// An empty `tactic` is the default for `device`.
  BoundOperator(std::string label, std::shared_ptr<const Instance> instance, const Signature& signature,
                const std::string& tactic, transport::Device& device);

  /// With the tactic of an engine file's plan, or the default if the operator has it no longer. The plan must outlive
  /// this, and is used where the operator declares the same. `code`, if given, is a readier form of the tactic's
  /// kernels.
  BoundOperator(Label label, std::shared_ptr<const Instance> instance, const Plan& stored,
                const transport::KernelCode* code, BindingCache& cache);

  /// From an engine file's formulas and kernels alone.
  BoundOperator(Label label, const Plan& stored, const transport::KernelCode& code, BindingCache& cache);

  /// The same for inputs of other ranks, or lists of other lengths. Throws if that changes what a schedule was made
  /// from.
  std::shared_ptr<const BoundOperator> atRanks(const Signature& signature) const;

  /// What errors call it: `node "decode" (acme::Decode)`.
  std::string label() const { return label_(); }
  /// Has one tactic.
  const Plan& plan() const { return *plan_; }
  const format::TacticT& tactic() const { return plan_->tactics[0]; }
  transport::Device& device() const { return *device_; }
  FerruleRun function() const { return function_; }
  const void* self() const { return instance_ ? instance_->self() : nullptr; }

  std::unique_ptr<transport::Kernel> kernel(size_t launch) const;

 private:
  void define(const Signature& signature, const std::string& tactic, const transport::KernelCode* code,
              BindingCache& cache);
  void checkKernels(const char* moduleName, BindingCache& cache) const;

  Label label_;
  std::shared_ptr<const Instance> instance_;
  const Plan* plan_ = nullptr;
  std::unique_ptr<Plan> ownPlan_;
  std::shared_ptr<transport::Device> device_;
  FerruleRun function_ = nullptr;
  std::shared_ptr<const transport::Module> module_;
};

FERRULE_API std::string labelOf(const std::string& node, const std::string& nameSpace, const std::string& op);

}  // namespace ferrule::detail
