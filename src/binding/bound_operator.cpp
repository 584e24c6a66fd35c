#include "binding/bound_operator.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/fail.hpp"
#include "format/plan.hpp"

namespace ferrule::detail {
namespace {

size_t chooseTactic(const PlanWithCode& definition, const std::string& name, const Machine& machine) {
  const auto& tactics = definition.plan.tactics;
  const size_t named = std::ranges::find(tactics, name, &format::TacticT::name) - tactics.begin();
  if (named < tactics.size() && definition.suits(named, machine)) return named;
  std::string others;
  for (const size_t index : definition.tacticsFor(machine)) {
    const std::string& candidate = definition.plan.tactics[index].name;
    if (name.empty()) return index;
    others += (others.empty() ? "; it has " : ", ") + candidate;
  }
  fail(ErrorCode::kNotFound, "it has no tactic {}for {}{}", name.empty() ? "" : fmt::format("{:?} ", name), machine.uri,
       others);
}

bool declaresTheSame(const Plan& stored, const Plan& defined, size_t tactic) {
  const auto parts = [](const Plan& plan, size_t index) {
    return std::tie(plan.formulas, plan.inputs, plan.outputs, plan.requirements, plan.faults, plan.sizes,
                    plan.tactics[index]);
  };
  return parts(stored, 0) == parts(defined, tactic);
}

bool isScheduledAlike(const Plan& a, const Plan& b) {
  const auto input = [](const format::PlanInputT& x) {
    return std::tuple(x.type, x.scalar_type, x.strided_axes, x.shape_only, x.channels_last);
  };
  const auto output = [](const format::PlanOutputT& x) { return std::pair(x.type, x.channels_last); };
  return a.sizes.size() == b.sizes.size() && std::ranges::equal(a.inputs, b.inputs, {}, input, input) &&
         std::ranges::equal(a.outputs, b.outputs, {}, output, output);
}

}  // namespace

BoundOperator::BoundOperator(std::string label, std::shared_ptr<const Instance> instance, const Signature& signature,
                             const std::string& tactic, transport::Device& device)
    : label_([text = std::move(label)] { return text; }),
      instance_(std::move(instance)),
      device_(device.shared_from_this()) {
  BindingCache cache(device);
  define(signature, tactic, nullptr, cache);
}

BoundOperator::BoundOperator(Label label, std::shared_ptr<const Instance> instance, const Plan& stored,
                             const transport::KernelCode* code, BindingCache& cache)
    : label_(std::move(label)),
      instance_(std::move(instance)),
      plan_(&stored),
      device_(cache.device_.shared_from_this()) {
  define(signatureOf(stored), stored.tactics[0].name, code, cache);
}

BoundOperator::BoundOperator(Label label, const Plan& stored, const transport::KernelCode& code, BindingCache& cache)
    : label_(std::move(label)), plan_(&stored), device_(cache.device_.shared_from_this()) {
  auto& module = cache.modules_[{nullptr, &code}];
  if (!module) module = device_->module(code);
  module_ = module;
  checkKernels(code.name.c_str(), cache);
}

void BoundOperator::define(const Signature& signature, const std::string& tactic, const transport::KernelCode* code,
                           BindingCache& cache) {
  const PlanWithCode& definition =
      instance_->define(signature, cache.recorder_, plan_ != nullptr ? tactic : std::string_view());
  // A stored plan was validated with its file.
  if (plan_ == nullptr) validate(definition.plan);
  const auto& tactics = definition.plan.tactics;
  if (plan_ != nullptr && std::ranges::find(tactics, tactic, &format::TacticT::name) == tactics.end()) {
    plan_ = nullptr;
    return define(signature, "", code, cache);
  }
  const size_t chosen = chooseTactic(definition, tactic, cache.machine_);
  if (plan_ != nullptr && !declaresTheSame(*plan_, definition.plan, chosen)) {
    plan_ = nullptr;
    return define(signature, tactic, code, cache);
  }
  if (plan_ == nullptr) {
    ownPlan_ = std::make_unique<Plan>(definition.plan);
    ownPlan_->tactics = {definition.plan.tactics[chosen]};
    plan_ = ownPlan_.get();
  }
  function_ = definition.code[chosen].run;
  const FerruleModule* kernels = definition.code[chosen].module;
  if (kernels == nullptr) return;
  auto& module = cache.modules_[{kernels, code}];
  if (!module) {
    const transport::KernelCode own = definition.kernelCode(chosen);
    module = device_->module(code != nullptr && !own.source.empty() && code->source == own.source ? *code : own);
  }
  module_ = module;
  checkKernels(kernels->name != nullptr ? kernels->name : "", cache);
}

void BoundOperator::checkKernels(const char* moduleName, BindingCache& cache) const {
  if (cache.checked_.emplace(plan_, module_.get()).second) checkLaunches(*plan_, tactic(), *module_, moduleName);
}

std::shared_ptr<const BoundOperator> BoundOperator::atRanks(const Signature& signature) const {
  auto other =
      instance_ ? std::make_shared<BoundOperator>(label(), instance_, signature, tactic().name, *device_) : nullptr;
  if (!other || !isScheduledAlike(*plan_, *other->plan_)) {
    fail(ErrorCode::kInvalidArgument, "its inputs have other ranks than the engine was built for");
  }
  return other;
}

std::unique_ptr<transport::Kernel> BoundOperator::kernel(size_t launch) const {
  return module_->kernel(tactic().launches[launch].kernel);
}

std::string labelOf(const std::string& node, const std::string& nameSpace, const std::string& op) {
  return fmt::format("node {:?} ({})", node, qualifiedName(nameSpace, op));
}

}  // namespace ferrule::detail
