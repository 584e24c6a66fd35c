#include <ferrule/log.hpp>
#include <ferrule/operator_schema.hpp>

#include <algorithm>
#include <bit>
#include <map>
#include <optional>
#include <ranges>
#include <set>

#include "core/fail.hpp"
#include "definition/plan_recorder.hpp"
#include "format/plan.hpp"

namespace ferrule {
namespace {

using detail::PlanWithCode;
using Signature = std::vector<InputKind>;
using Types = std::vector<DataType>;
/// The outputs' types by the inputs'.
using Samples = std::map<Types, Types>;

constexpr size_t kMostInputs = 16;
constexpr int32_t kMostRank = 6;
constexpr int kMostAttempts = 2000;

using InputSpec = OperatorSchema::Input;

InputSpec specOf(const FerruleInputSpec& spec) {
  const bool isScalar = (spec.flags & FERRULE_INPUT_SCALAR) != 0;
  return {spec.name != nullptr ? spec.name : "", (spec.flags & FERRULE_INPUT_OPTIONAL) != 0,
          isScalar ? fromOnnx(std::countr_zero(spec.types)) : DataType::kNone, isScalar ? 0 : spec.types,
          isScalar ? 0 : spec.rank};
}

/// Without a definition, its creator's word decides alone.
bool runsOnCuda(const Creator& creator, const PlanWithCode* definition) {
  const auto isCuda = [](const std::string& uri) { return uri.starts_with("cuda:"); };
  const auto suits = [](const auto& tactic) { return tactic.scheme.empty() || tactic.scheme == "cuda"; };
  return (creator.uris.empty() || std::ranges::any_of(creator.uris, isCuda)) &&
         (definition == nullptr || std::ranges::any_of(definition->plan.tactics, suits));
}

/// Notes the inputs that `define` declares, also where it goes on to refuse them.
struct Recorder : detail::PlanRecorder {
  explicit Recorder(const Signature& inputs) : signature{inputs}, declare(input) {
    begin(signature, {});
    input = [](FerruleDefinition* self, const FerruleInputSpec* spec, FerruleInput* result) {
      auto& recorder = *static_cast<Recorder*>(self);
      recorder.specs.push_back(specOf(*spec));
      return recorder.declare(self, spec, result);
    };
  }

  detail::Signature signature;
  decltype(FerruleDefinition::input) declare;
  std::vector<InputSpec> specs;
};

Types typesIn(uint64_t set) {
  Types types;
  for (; set != 0; set &= set - 1) types.push_back(fromOnnx(std::countr_zero(set)));
  return types;
}

Types outputTypes(const PlanWithCode& definition) {
  Types types;
  for (const auto& output : definition.plan.outputs) types.push_back(fromOnnx(output.type));
  return types;
}

/// Finds out what an instance takes and gives, by offering inputs to its `define`.
class Probe {
 public:
  Probe(const CreatorHandle& creator, const Fields& fields) : instance_(creator, fields) {}

  OperatorSchema run() {
    Signature signature;
    if (!complete(signature)) detail::fail(ErrorCode::kPlugin, "{}", refusal_);
    signature_ = signature;
    const PlanWithCode definition = *define(signature_);
    std::vector<InputSpec> specs = declared_;
    outputCount_ = definition.plan.outputs.size();

    // An operator that asks how many inputs its node has declares another for each that it is offered.
    for (signature.resize(specs.size(), {true}); specs.size() < kMostInputs;) {
      signature.push_back(signature.empty() ? InputKind{true} : signature.back());
      if (!define(signature)) break;
      specs.push_back(declared_.at(specs.size()));
      specs.back().optional = true;
    }

    OperatorSchema schema{.creator = instance_.creator(), .outputCount = outputCount_};
    schema.inputs.assign(specs.begin(), specs.end());
    schema.typeRules = typeRules(specs);
    for (const FieldSpec& field : instance_.creator()->fields) addTypesChosenBy(field, definition, schema.typeRules);
    schema.runsOnCuda = runsOnCuda(*instance_.creator(), &definition);
    return schema;
  }

 private:
  std::optional<PlanWithCode> define(const Signature& signature) {
    Recorder recorder(signature);
    const FerruleStatus status = instance_.creator()->abi->op->define(instance_.self(), &recorder);
    declared_ = std::move(recorder.specs);
    try {
      const PlanWithCode& definition = recorder.finish(status);
      detail::validate(definition.plan);
      return definition;
    } catch (const Error& error) {
      refusal_ = error.what();
      return std::nullopt;
    }
  }

  /// Appends inputs, at each rank in turn where the operator names none, until it accepts them.
  bool complete(Signature& signature) {
    if (++attempts_ > kMostAttempts) return false;
    if (define(signature)) return true;
    const size_t next = signature.size();
    if (declared_.size() <= next || next == kMostInputs) return false;
    const InputSpec spec = declared_[next];
    Signature choices;
    if (spec.optional) choices.emplace_back();
    if (spec.rank >= 0) choices.push_back({true, DataType::kNone, spec.rank});
    for (int32_t rank = 1; spec.rank < 0 && rank <= kMostRank; ++rank) choices.push_back({true, DataType::kNone, rank});
    for (const InputKind& choice : choices) {
      signature.resize(next);
      signature.push_back(choice);
      if (complete(signature)) return true;
    }
    return false;
  }

  void sample(const Types& types, Samples& samples) {
    if (!tried_.insert(types).second) return;
    Signature signature = signature_;
    for (size_t i = 0; i < signature.size(); ++i) signature[i].type = types[i];
    const std::optional<PlanWithCode> definition = define(signature);
    if (definition && definition->plan.outputs.size() == outputCount_) samples[types] = outputTypes(*definition);
  }

  void vary(const Samples& bases, size_t input, uint64_t set, Samples& samples) {
    for (Types types : std::views::keys(bases)) {
      for (const DataType type : types[input] != DataType::kNone ? typesIn(set) : Types()) {
        types[input] = type;
        sample(types, samples);
      }
    }
  }

  /// The same samples without a look at `input`, if that loses nothing.
  static std::optional<Samples> ignoring(const Samples& samples, size_t input) {
    Samples fewer;
    for (const auto& [inputs, outputs] : samples) {
      Types types = inputs;
      types[input] = DataType::kNone;
      if (fewer.try_emplace(types, outputs).first->second != outputs) return std::nullopt;
    }
    return fewer;
  }

  /// Tries inputs that are all of one type, then each input by itself, then all the combinations of those that matter.
  std::vector<OperatorSchema::TypeRule> typeRules(const std::vector<InputSpec>& specs) {
    Samples samples;
    for (int32_t code = 0; code <= FERRULE_BFLOAT16; ++code) {
      Types types(specs.size());
      for (size_t i = 0; i < signature_.size(); ++i) {
        if (!signature_[i].present || specs[i].types == 0) continue;
        types[i] = fromOnnx((specs[i].types & FERRULE_TYPE_BIT(code)) != 0 ? code : std::countr_zero(specs[i].types));
      }
      sample(types, samples);
    }
    const Samples uniform = samples;
    for (size_t i = 0; i < specs.size(); ++i) vary(uniform, i, specs[i].types, samples);

    const auto reduce = [&](Samples reduced) {
      for (size_t i = specs.size(); i-- > 0;) reduced = ignoring(reduced, i).value_or(reduced);
      return reduced;
    };
    const Types deciding = reduce(samples).begin()->first;
    for (size_t i = 0; i < specs.size(); ++i) {
      if (deciding[i] != DataType::kNone) vary(Samples(samples), i, specs[i].types, samples);
    }
    std::vector<OperatorSchema::TypeRule> rules;
    for (const auto& [inputs, outputs] : reduce(samples)) rules.push_back({inputs, outputs});
    return rules;
  }

  /// The outputs' types where `field` holds the name of `type`, or its ONNX code. Empty if that is refused.
  Types outputsWith(const FieldSpec& field, DataType type) const try {
    Fields fields = instance_.fields();
    const bool isText = std::holds_alternative<std::string>(field.value);
    fields[field.name] = isText ? FieldValue(std::string(nameOf(type))) : FieldValue(static_cast<int64_t>(type));
    return outputTypes(detail::Instance(instance_.creator(), fields).define({signature_}));
  } catch (const Error&) {
    return {};
  }

  void addTypesChosenBy(const FieldSpec& field, const PlanWithCode& definition,
                        std::vector<OperatorSchema::TypeRule>& rules) const {
    if (field.value.index() != FERRULE_FIELD_INT && field.value.index() != FERRULE_FIELD_STRING) return;
    const Types usual = outputTypes(definition);
    const auto changes = [&](DataType type) {
      const Types chosen = outputsWith(field, type);
      return chosen.size() == usual.size() && chosen != usual;
    };
    if (!changes(DataType::kFloat16) && !changes(DataType::kInt32) && !changes(DataType::kInt64)) return;
    const auto bases = rules;
    for (int32_t code = 1; code <= FERRULE_BFLOAT16; ++code) {
      const Types chosen = outputsWith(field, fromOnnx(code));
      if (chosen.size() != usual.size()) continue;
      for (OperatorSchema::TypeRule rule : bases) {
        for (size_t i = 0; i < usual.size(); ++i) rule.outputs[i] = chosen[i] != usual[i] ? chosen[i] : rule.outputs[i];
        if (std::ranges::find(rules, rule) == rules.end()) rules.push_back(rule);
      }
    }
  }

  detail::Instance instance_;
  Signature signature_;              ///< One that the operator accepts.
  std::vector<InputSpec> declared_;  ///< By the latest `define`.
  std::string refusal_;
  std::set<Types> tried_;
  size_t outputCount_ = 0;
  int attempts_ = 0;
};

/// A rule for each combination of types of the inputs that outputs follow.
std::vector<OperatorSchema::TypeRule> typeRulesOf(const std::vector<InputSpec>& inputs,
                                                  std::span<const FerruleOutputType> outputs) {
  std::vector<OperatorSchema::TypeRule> rules{{Types(inputs.size()), {}}};
  for (const FerruleOutputType& output : outputs) {
    const bool isSound = output.type != 0
                             ? fromOnnx(output.type) != DataType::kNone
                             : static_cast<size_t>(output.like) < inputs.size() && inputs[output.like].types != 0;
    if (!isSound) detail::fail(ErrorCode::kPlugin, "an output in its schema has no type, and follows no tensor");
    if (output.type == 0 && rules[0].inputs[output.like] == DataType::kNone) {
      for (OperatorSchema::TypeRule rule : std::exchange(rules, {})) {
        for (const DataType type : typesIn(inputs[output.like].types)) {
          rule.inputs[output.like] = type;
          rules.push_back(rule);
        }
      }
    }
    for (auto& rule : rules)
      rule.outputs.push_back(output.type != 0 ? fromOnnx(output.type) : rule.inputs[output.like]);
  }
  return rules;
}

OperatorSchema readSchema(const CreatorHandle& creator, const Fields& fields, const FerruleSchema& declared) {
  OperatorSchema schema{.creator = creator, .outputCount = declared.outputCount};
  std::ranges::transform(std::span(declared.inputs, declared.inputCount), std::back_inserter(schema.inputs), specOf);
  schema.typeRules = typeRulesOf(schema.inputs, {declared.outputs, declared.outputCount});
  detail::Signature signature;
  for (const InputSpec& input : schema.inputs)
    signature.inputs.push_back({!input.optional, DataType::kNone, input.rank});
  try {
    const PlanWithCode definition = detail::Instance(creator, fields).define(signature);
    schema.runsOnCuda = runsOnCuda(*creator, &definition);
  } catch (const Error&) {
    schema.runsOnCuda = runsOnCuda(*creator, nullptr);
  }
  return schema;
}

/// The required fields at their initial values; or, with `number`, at that.
Fields exampleFields(const Creator& creator, std::optional<int64_t> number) {
  Fields fields;
  for (const FieldSpec& spec : creator.fields) {
    if (!spec.required) continue;
    fields[spec.name] = number && !std::holds_alternative<std::string>(spec.value) ? FieldValue(*number) : spec.value;
  }
  return fields;
}

}  // namespace

OperatorSchema schemaOf(const CreatorHandle& creator) {
  std::string refusal;
  for (const std::optional<int64_t> number : {std::optional<int64_t>(), {1}, {2}, {64}}) {
    try {
      const Fields fields = exampleFields(*creator, number);
      const FerruleSchema* declared = creator->abi->abiVersion >= 2 ? creator->abi->op->schema : nullptr;
      OperatorSchema schema =
          declared != nullptr ? readSchema(creator, fields, *declared) : Probe(creator, fields).run();
      schema.exampleFields = fields;
      return schema;
    } catch (const Error& error) {
      if (!number) refusal = error.what();
    }
  }
  detail::fail(ErrorCode::kPlugin, "the inputs and outputs of {} cannot be found out: {}{}",
               qualifiedName(creator->nameSpace, creator->name), refusal,
               std::ranges::any_of(creator->fields, &FieldSpec::required)
                   ? "\n  give each of its required fields an initial value that it accepts"
                   : "");
}

std::vector<OperatorSchema> hostedOperators(const PluginRegistry& registry) {
  const std::vector<CreatorHandle> creators = registry.getVisibleCreators(CreatorKind::kOperator);
  std::vector<OperatorSchema> schemas;
  for (const CreatorHandle& creator : creators) {
    if (creator->nameSpace == "ferrule.portable") continue;
    if (creator != newestCreator(creators, creator->nameSpace, creator->name)) continue;
    try {
      schemas.push_back(schemaOf(creator));
    } catch (const Error& error) {
      log(LogLevel::kWarning, error.what());
    }
  }
  return schemas;
}

}  // namespace ferrule
