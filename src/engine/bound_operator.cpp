#include "engine/bound_operator.hpp"

#include <fmt/format.h>

#include <algorithm>

#include "core/fail.hpp"
#include "engine/plan.hpp"

namespace ferrule::detail {
namespace {

size_t chooseTactic(const Definition& definition, const std::string& name, const transport::Device& device) {
  std::string others;
  for (const size_t index : definition.tacticsFor(Machine::of(device.info()))) {
    const std::string& candidate = definition.plan.tactics[index].name;
    if (name.empty() || candidate == name) return index;
    others += (others.empty() ? "; it has " : ", ") + candidate;
  }
  fail(ErrorCode::kNotFound, "it has no tactic {}for {}{}", name.empty() ? "" : fmt::format("{:?} ", name),
       device.info().uri, others);
}

bool isScheduledAlike(const Plan& a, const Plan& b) {
  const auto input = [](const format::PlanInputT& x) { return std::pair(x.scalar_type, x.strided_axes); };
  const auto output = [](const format::PlanOutputT& x) { return std::pair(x.type, x.alias); };
  return a.sizes.size() == b.sizes.size() && std::ranges::equal(a.inputs, b.inputs, {}, input, input) &&
         std::ranges::equal(a.outputs, b.outputs, {}, output, output);
}

}  // namespace

BoundOperator::BoundOperator(std::string label, std::shared_ptr<const Instance> instance,
                             std::span<const InputSignature> inputs, const std::string& tactic,
                             transport::Device& device, const transport::KernelCode* code)
    : label_(std::move(label)), instance_(std::move(instance)), device_(device.shared_from_this()) {
  const Definition definition = instance_->define(inputs);
  const size_t chosen = chooseTactic(definition, tactic, device);
  plan_ = definition.plan;
  plan_.tactics = {definition.plan.tactics[chosen]};
  function_ = definition.code[chosen].run;
  if (definition.code[chosen].module == nullptr) return;
  const transport::KernelCode own = definition.kernelCode(chosen);
  const bool isReadier = code != nullptr && !own.source.empty() && code->source == own.source;
  loadKernels(isReadier ? *code : own);
}

BoundOperator::BoundOperator(std::string label, Plan plan, transport::Device& device, const transport::KernelCode& code)
    : label_(std::move(label)), plan_(std::move(plan)), device_(device.shared_from_this()) {
  loadKernels(code);
}

void BoundOperator::loadKernels(const transport::KernelCode& code) {
  module_ = device_->module(code);
  checkLaunches(plan_, tactic(), *module_, code.name);
}

std::shared_ptr<const BoundOperator> BoundOperator::atRanks(std::span<const InputSignature> inputs) const {
  auto other =
      instance_ ? std::make_shared<BoundOperator>(label_, instance_, inputs, tactic().name, *device_) : nullptr;
  if (!other || !isScheduledAlike(plan_, other->plan_)) {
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
