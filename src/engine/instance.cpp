#include "engine/instance.hpp"

#include <algorithm>

#include "core/fail.hpp"
#include "core/uri.hpp"
#include "engine/definition_builder.hpp"

namespace ferrule::detail {

transport::KernelCode Definition::kernelCode(size_t tactic) const {
  const FerruleModule& module = *code[tactic].module;
  const auto text = [](const char* form) { return std::string(form != nullptr ? form : ""); };
  std::string cubin;
  if (module.cubin != nullptr) cubin.assign(static_cast<const char*>(module.cubin), module.cubinSize);
  return {text(module.name), text(module.source), text(module.ptx), cubin, {}, {}, module.functions};
}

std::vector<size_t> Definition::tacticsFor(const Machine& machine) const {
  std::vector<size_t> suitable;
  const auto isDeclared = [&](const std::string& uri) { return matchesUri(uri, machine.uri); };
  if (!uris.empty() && std::ranges::none_of(uris, isDeclared)) return suitable;
  for (size_t i = 0; i < code.size(); ++i) {
    const format::TacticT& tactic = plan.tactics[i];
    if ((!tactic.scheme.empty() && tactic.scheme != machine.scheme) || (tactic.native && machine.isFreestanding))
      continue;
    if (!std::ranges::all_of(tactic.needs, [&](const std::string& need) { return machine.meets(need); })) continue;
    if (code[i].module == nullptr || machine.accepts(*code[i].module)) suitable.push_back(i);
  }
  if (machine.isCpu())
    std::ranges::stable_partition(suitable, [&](size_t i) { return !plan.tactics[i].scheme.empty(); });
  return suitable;
}

Instance::Instance(CreatorHandle creator, const Fields& fields, std::vector<Tensor> constants)
    : creator_(std::move(creator)), host_(creator_->code.get()), constants_(std::move(constants)) {
  host_.creator = creator_->abi;
  const std::vector<FieldValue> values = resolveFields(creator_->fields, fields);
  std::vector<FerruleField> views;
  for (size_t i = 0; i < values.size(); ++i) {
    views.push_back(toAbi(creator_->fields[i], values[i]));
    fields_[creator_->fields[i].name] = values[i];
  }
  const auto create = creator_->abi->op->create;
  const FerruleStatus status = create != nullptr ? create(&host_, views.data(), &self_) : nullptr;
  if (status != nullptr) fail(ErrorCode::kInvalidArgument, "{}", status);
}

Instance::~Instance() {
  if (const auto destroy = creator_->abi->op->destroy) destroy(self_);
}

Definition Instance::define(std::span<const InputSignature> inputs) const {
  DefinitionBuilder builder(inputs, constants_);
  Definition definition = builder.finish(creator_->abi->op->define(self_, &builder));
  definition.uris = creator_->uris;
  return definition;
}

void Instance::prepare(size_t inputCount) {
  const auto prepare = creator_->abi->op->prepare;
  if (prepare == nullptr) return;
  constants_.resize(inputCount);
  std::vector<DLTensor> views;
  views.reserve(constants_.size());
  for (const Tensor& constant : constants_) views.push_back(constant.dlpack());
  if (const FerruleStatus status = prepare(self_, views.data(), views.size())) fail(ErrorCode::kPlugin, "{}", status);
}

}  // namespace ferrule::detail
