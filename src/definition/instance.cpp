#include "definition/instance.hpp"

#include <ferrule/interrupt.hpp>

#include <algorithm>
#include <array>

#include "core/fail.hpp"
#include "core/uri.hpp"
#include "definition/plan_recorder.hpp"
#include "format/plan.hpp"

namespace ferrule::detail {
namespace {

/// Up to this many fields are described to an operator on the stack.
constexpr size_t kOnStack = 32;

}  // namespace

Signature signatureOf(const Plan& plan) {
  Signature signature{{},
                      static_cast<size_t>(std::max(plan.output_count, 0)),
                      plan.channels_last ? TensorLayout::kChannelsLast : TensorLayout::kPlanar};
  signature.inputs.reserve(plan.inputs.size());
  for (const auto& input : plan.inputs)
    signature.inputs.push_back({input.type != 0, fromOnnx(input.type), input.rank, input.length});
  return signature;
}

transport::KernelCode PlanWithCode::kernelCode(size_t tactic) const {
  const FerruleModule& module = *code[tactic].module;
  const auto text = [](const char* form) { return std::string(form != nullptr ? form : ""); };
  std::string cubin;
  if (module.cubin != nullptr) cubin.assign(static_cast<const char*>(module.cubin), module.cubinSize);
  return {text(module.name), text(module.source), text(module.ptx), cubin, {}, {}, module.functions};
}

bool PlanWithCode::suits(size_t tactic, const Machine& machine) const {
  const format::TacticT& declared = plan.tactics[tactic];
  const auto isDeclared = [&](const std::string& uri) { return matchesUri(uri, machine.uri); };
  return (uris.empty() || std::ranges::any_of(uris, isDeclared)) &&
         (declared.scheme.empty() || declared.scheme == machine.scheme) &&
         !(declared.native && machine.isFreestanding) &&
         std::ranges::all_of(declared.needs, [&](const std::string& need) { return machine.meets(need); }) &&
         (code[tactic].module == nullptr || machine.accepts(*code[tactic].module));
}

std::vector<size_t> PlanWithCode::tacticsFor(const Machine& machine) const {
  std::vector<size_t> suitable;
  for (size_t i = 0; i < code.size(); ++i) {
    if (suits(i, machine)) suitable.push_back(i);
  }
  if (machine.isCpu())
    std::ranges::stable_partition(suitable, [&](size_t i) { return !plan.tactics[i].scheme.empty(); });
  return suitable;
}

Instance::Instance(CreatorHandle creator, const Fields& fields, std::vector<Tensor> constants)
    : creator_(std::move(creator)), host_(creator_->code.get()), constants_(std::move(constants)) {
  create(fields);
}

Instance::Instance(CreatorHandle creator, const std::vector<format::FieldT>& stored, std::vector<Tensor> constants)
    : creator_(std::move(creator)), host_(creator_->code.get()), constants_(std::move(constants)) {
  // Unless the operator has changed since the build, the file has each of its fields in its own type.
  const std::vector<FieldSpec>& specs = creator_->fields;
  std::array<FerruleField, kOnStack> views;
  bool isAsDeclared = stored.size() == specs.size() && specs.size() <= views.size();
  for (size_t i = 0; isAsDeclared && i < specs.size(); ++i) {
    const auto found = std::ranges::find(stored, specs[i].name, &format::FieldT::name);
    isAsDeclared = found != stored.end() && std::cmp_equal(found->type, specs[i].value.index());
    if (!isAsDeclared) break;
    views[i] = viewOf(*found);
    views[i].required = specs[i].required ? 1 : 0;
  }
  isAsDeclared ? create(views.data()) : create(restoreFields(stored));
}

void Instance::create(const Fields& fields) {
  const std::vector<FieldValue> values = resolveFields(creator_->fields, fields);
  std::vector<FerruleField> views;
  for (size_t i = 0; i < values.size(); ++i) {
    views.push_back(toAbi(creator_->fields[i], values[i]));
    fields_[creator_->fields[i].name] = values[i];
  }
  create(views.data());
}

void Instance::create(const FerruleField* fields) {
  host_.creator = creator_->abi;
  const auto make = creator_->abi->op->create;
  const FerruleStatus status = make != nullptr ? make(&host_, fields, &self_) : nullptr;
  if (status != nullptr) fail(ErrorCode::kInvalidArgument, "{}", status);
}

Instance::~Instance() {
  if (const auto destroy = creator_->abi->op->destroy) destroy(self_);
}

PlanWithCode Instance::define(const Signature& signature) const {
  PlanRecorder recorder;
  PlanWithCode& definition = define(signature, recorder);
  validate(definition.plan);
  return std::move(definition);
}

PlanWithCode& Instance::define(const Signature& signature, PlanRecorder& recorder, std::string_view onlyTactic) const {
  Interrupter::check();
  recorder.begin(signature, constants_, onlyTactic);
  PlanWithCode& definition = recorder.finish(creator_->abi->op->define(self_, &recorder));
  definition.uris = creator_->uris;
  return definition;
}

bool Instance::preparesTactic() const {
  return creator_->abi->abiVersion >= 2 && creator_->abi->op->prepareTactic != nullptr;
}

std::vector<size_t> Instance::prepare(const Plan& plan, DLDevice device) {
  const FerruleOperator& op = *creator_->abi->op;
  static const Tensor kNoConstant;
  std::vector<DLTensor> views(plan.inputs.size());
  for (size_t i = 0; i < views.size(); ++i) views[i] = (i < constants_.size() ? constants_[i] : kNoConstant).dlpack();
  std::vector<int32_t> flags(preparesTactic() ? views.size() : 0);
  FerruleStatus status = nullptr;
  if (preparesTactic()) {
    const FerrulePreparation preparation{views.data(), views.size(), plan.tactics[0].name.c_str(), device,
                                         flags.data()};
    status = op.prepareTactic(self_, &preparation);
  } else if (op.prepare != nullptr) {
    status = op.prepare(self_, views.data(), views.size());
  }
  if (status != nullptr) fail(ErrorCode::kPlugin, "{}", status);

  std::vector<size_t> released;
  for (size_t i = 0; i < flags.size(); ++i) {
    if (flags[i] != 0 && views[i].ndim >= 0) released.push_back(i);
  }
  if (!released.empty() && op.restore == nullptr)
    fail(ErrorCode::kPlugin, "it releases a constant that it cannot restore");
  return released;
}

void Instance::restore(size_t input, void* bytes) const {
  if (const FerruleStatus status = creator_->abi->op->restore(self_, input, bytes))
    fail(ErrorCode::kPlugin, "{}", status);
}

}  // namespace ferrule::detail
