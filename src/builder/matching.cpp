#include "builder/matching.hpp"

#include <onnx/defs/schema.h>
#include <onnx/shape_inference/implementation.h>

#include <algorithm>
#include <unordered_set>

#include "core/fail.hpp"
#include "core/numbers.hpp"
#include "binding/bound_operator.hpp"

namespace ferrule::detail {
namespace {

bool hasUnknownType(const InputKind& input) {
  return input.present && input.type == DataType::kNone;
}

/// An attribute with which TensorRT's exporters name the plugin, or "".
std::string pluginAttribute(const pb::NodeProto& node, const char* name) {
  const auto found = std::ranges::find(node.attribute(), name, [](const auto& each) { return each.name(); });
  if (found == node.attribute().end()) return "";
  return found->has_i() ? std::to_string(found->i()) : found->s();
}

/// Exporters leave stale dimensions behind, as when a batch was made dynamic afterwards. ONNX Runtime forgives those,
/// so nothing may rest on them here.
void forgetDeclaredDims(pb::GraphProto& graph) {
  for (auto* infos : {graph.mutable_value_info(), graph.mutable_output()}) {
    for (pb::ValueInfoProto& info : *infos) {
      if (!info.type().tensor_type().has_shape()) continue;
      for (auto& dim : *info.mutable_type()->mutable_tensor_type()->mutable_shape()->mutable_dim()) dim.Clear();
    }
  }
  for (pb::NodeProto& node : *graph.mutable_node()) forEachSubgraph(node, forgetDeclaredDims);
}

/// ONNX's shape inference, in which the nodes that have an operator ask it.
class Analyzer final : public pb::ISchemaRegistry {
 public:
  Analyzer(const ImportedModel& model, const PluginRegistry& registry, bool isFreestanding)
      : model_(model),
        isFreestanding_(isFreestanding),
        registry_(registry),
        operators_(registry.getVisibleCreators(CreatorKind::kOperator)),
        tagged_(model.proto) {
    importOpset(tagged_, FERRULE_GUEST_DOMAIN);
    forgetDeclaredDims(*tagged_.mutable_graph());
    findCandidates(*tagged_.mutable_graph());
    schema_.TypeAndShapeInferenceFunction([this](pb::InferenceContext& context) { inferNode(context); });
  }

  // NOLINTNEXTLINE(readability-identifier-naming)
  const pb::OpSchema* GetSchema(const std::string& key, int version, const std::string& domain) const override {
    return domain == FERRULE_GUEST_DOMAIN ? &schema_ : pb::OpSchemaRegistry::Schema(key, version, domain);
  }

  Analysis run(const std::map<std::string, ShapeRange>& ranges) {
    result_.types = result_.typicalTypes = infer({}, nullptr);
    for (Candidate& candidate : candidates_) {
      if (!candidate.wasSeen) decide(candidate);
    }
    isFirstCase_ = false;
    if (!ranges.empty()) {
      infer(ranges, &ShapeRange::most);
      result_.typicalTypes = infer(ranges, &ShapeRange::typical);
    }
    return std::move(result_);
  }

 private:
  struct Candidate {
    Match* match;
    const pb::OpSchema* standard;
    int outputCount;
    bool wasSeen = false;
  };

  void findCandidates(pb::GraphProto& graph) {
    const auto defined = &graph != &tagged_.graph() ? namesDefinedIn(graph) : std::vector<std::string>();
    shadowed_.insert(defined.begin(), defined.end());
    for (pb::NodeProto& node : *graph.mutable_node()) {
      forEachSubgraph(node, [&](pb::GraphProto& inner) { findCandidates(inner); });
      const int64_t opset = opsetOf(tagged_, node.domain()).value_or(INT32_MAX);
      const pb::OpSchema* standard = schemaOf(node, tagged_);
      Match& match = result_.matches[node.name()];
      match.isStandard = standard != nullptr;
      const CreatorHandle creator = findCreator(node, opset);
      match.hasCreator = creator != nullptr;
      if (!creator) continue;

      KnownInputs& known = match.cases.emplace_back();
      for (const std::string& input : node.input()) {
        const auto constant = shadowed_.contains(input) ? model_.constants.end() : model_.constants.find(input);
        known.constants.push_back(constant != model_.constants.end() ? constant->second : Tensor());
        known.dims.emplace_back();
        match.signature.push_back({.present = !input.empty()});
      }
      if (!instantiate(node, creator, match)) continue;
      node.set_domain(FERRULE_GUEST_DOMAIN);
      pb::AttributeProto& tag = *node.add_attribute();
      tag.set_name(FERRULE_GUEST_DOMAIN);
      tag.set_i(std::ssize(candidates_));
      candidates_.push_back({&match, standard, node.output_size()});
    }
    for (const std::string& name : defined) shadowed_.erase(shadowed_.find(name));
  }

  CreatorHandle findCreator(const pb::NodeProto& node, int64_t opset) const {
    const std::string version = pluginAttribute(node, "plugin_version");
    std::string nameSpace = pluginAttribute(node, "plugin_namespace");
    if (nameSpace.empty()) nameSpace = domainOf(node.domain());
    if (!version.empty()) return registry_.findCreator(node.op_type(), version, nameSpace, CreatorKind::kOperator);
    CreatorHandle creator = newestCreator(operators_, nameSpace, node.op_type(), opset);
    if (creator || !isFreestanding_ || !nameSpace.empty()) return creator;
    return newestCreator(operators_, kPortableDomain, node.op_type(), opset);
  }

  static bool instantiate(const pb::NodeProto& node, const CreatorHandle& creator, Match& match) {
    try {
      Fields fields;
      for (const auto& attribute : node.attribute()) {
        if (attribute.name() != "plugin_version" && attribute.name() != "plugin_namespace") {
          fields[attribute.name()] = fieldOf(attribute);
        }
      }
      match.instance = std::make_shared<Instance>(creator, fields, match.cases[0].constants);
    } catch (const Error& error) {
      match.refusal = error.what();
    }
    return match.instance != nullptr;
  }

  static void decide(Candidate& candidate) {
    Match& match = *candidate.match;
    candidate.wasSeen = true;
    match.definition.reset();
    try {
      // Another's type may be assumed, since the delegate checks it; a standard node is safer left to the delegate.
      match.lacksTypes = match.isStandard && std::ranges::any_of(match.signature, hasUnknownType);
      if (match.lacksTypes) fail(ErrorCode::kInvalidModel, "the type of one of its inputs is not known");
      PlanWithCode definition = match.instance->define({match.signature});
      if (candidate.outputCount > std::ssize(definition.plan.outputs)) {
        fail(ErrorCode::kInvalidModel, "it has {} outputs, but the node lists {}", definition.plan.outputs.size(),
             candidate.outputCount);
      }
      match.definition = std::move(definition);
    } catch (const Error& error) {
      match.refusal = error.what();
    }
  }

  void inferNode(pb::InferenceContext& context) {
    Candidate& candidate = candidates_[context.getAttribute(FERRULE_GUEST_DOMAIN)->i()];
    Match& match = *candidate.match;
    KnownInputs& known = isFirstCase_ ? match.cases[0] : match.cases.emplace_back(KnownInputs(match.cases[0]));
    bool hasForeignType = false;
    for (size_t i = 0; i < match.signature.size(); ++i) {
      const pb::TypeProto* type = match.signature[i].present ? context.getInputType(i) : nullptr;
      if (type == nullptr) continue;
      known.dims[i] = dimsOf(*type);
      hasForeignType |= isMessage(*type);
      const auto rank = known.dims[i] ? static_cast<int32_t>(known.dims[i]->size()) : FERRULE_ANY_RANK;
      if (isFirstCase_) match.signature[i] = {true, typeOf(*type), rank};
    }
    if (isFirstCase_) decide(candidate);
    if (hasForeignType) {
      match.definition.reset();
      match.refusal = "one of its inputs is not a tensor of a type that Ferrule has";
    }
    if (match.definition) {
      inferOutputs(match, known, context);
    } else if (candidate.standard != nullptr) {
      candidate.standard->GetTypeAndShapeInferenceFunction()(context);
    }
  }

  void inferOutputs(Match& match, const KnownInputs& known, pb::InferenceContext& context) const {
    const Plan& plan = match.definition->plan;
    PlanValues values = known.evaluate(plan);
    if (isFirstCase_) match.outputTypes.clear();
    for (size_t i = 0; i < context.getNumOutputs(); ++i) {
      auto& tensor = *context.getOutputType(i)->mutable_tensor_type();
      tensor.set_elem_type(plan.outputs[i].type);
      if (!match.definition->rankGuessed) tensor.mutable_shape();
      for (size_t axis = 0; tensor.has_shape() && axis < plan.outputs[i].dims.size(); ++axis) {
        const int32_t id = plan.outputs[i].dims[axis];
        const Formula& formula = plan.formulas[id];
        const auto [value, state] = values.evaluator()[id];
        auto& dim = *tensor.mutable_shape()->add_dim();
        if (formula.op == FERRULE_EXPR_DIMENSION && known.dims[formula.a]) {
          dim = context.getInputType(formula.a)->tensor_type().shape().dim(formula.b);
        } else if (formula.op != FERRULE_EXPR_SIZE && state == Evaluator::State::kKnown && value >= 0) {
          dim.set_dim_value(value);
        }
      }
      if (isFirstCase_) match.outputTypes.push_back(*context.getOutputType(i));
    }
  }

  Analysis::Types infer(const std::map<std::string, ShapeRange>& ranges, Shape ShapeRange::* which) {
    pb::ModelProto model = tagged_;
    pb::GraphProto& graph = *model.mutable_graph();
    for (pb::ValueInfoProto& input : *graph.mutable_input()) {
      const auto range = ranges.find(input.name());
      if (range == ranges.end()) continue;
      const Shape& shape = range->second.*which;
      input = makeValueInfo(input.name(), typeOf(input.type()), std::vector(shape.begin(), shape.end()));
    }
    if (!tryInference(model)) {
      // Even the declared ranks are stale.
      graph.clear_value_info();
      for (pb::ValueInfoProto& output : *graph.mutable_output()) {
        if (output.type().has_tensor_type()) output.mutable_type()->mutable_tensor_type()->clear_shape();
      }
      tryInference(model);
    }
    Analysis::Types types;
    for (const auto* infos : {&graph.value_info(), &graph.output(), &graph.input()}) {
      for (const pb::ValueInfoProto& info : *infos) {
        if (info.type().value_case() != 0) types[info.name()] = info.type();
      }
    }
    return types;
  }

  /// A failure is left for the delegate or the operator to explain: they say more.
  bool tryInference(pb::ModelProto& model) const {
    try {
      pb::shape_inference::InferShapes(model, this, pb::ShapeInferenceOptions(false, 0, true));
      return true;
    } catch (const std::runtime_error&) {
      return false;
    }
  }

  const ImportedModel& model_;
  bool isFreestanding_;
  const PluginRegistry& registry_;
  std::vector<CreatorHandle> operators_;
  pb::ModelProto tagged_;
  std::unordered_multiset<std::string> shadowed_;  ///< What the subgraphs round the current node define.
  pb::OpSchema schema_;
  std::vector<Candidate> candidates_;
  Analysis result_;
  bool isFirstCase_ = true;
};

}  // namespace

PlanValues KnownInputs::evaluate(const Plan& plan) const {
  PlanValues values(plan);
  values.evaluator().update([&](const Formula& leaf) -> std::optional<int64_t> {
    if (leaf.op == FERRULE_EXPR_SCALAR && constants[leaf.a].count() == 1) {
      return readInteger(constants[leaf.a].data(), constants[leaf.a].type());
    }
    if (leaf.op != FERRULE_EXPR_DIMENSION) return std::nullopt;
    const Dims& shape = dims[leaf.a];
    const bool isKnown = shape && std::ssize(*shape) == plan.inputs[leaf.a].rank && (*shape)[leaf.b] >= 0;
    return isKnown ? std::optional((*shape)[leaf.b]) : std::nullopt;
  });
  return values;
}

bool Match::isCertain() const {
  const auto isMet = [&](const KnownInputs& known) {
    return known.evaluate(definition->plan).brokenRequirement() == nullptr;
  };
  return definition && std::ranges::none_of(signature, hasUnknownType) && std::ranges::all_of(cases, isMet);
}

Analysis analyze(const ImportedModel& model, const PluginRegistry& registry,
                 const std::map<std::string, ShapeRange>& ranges, bool isFreestanding) {
  return Analyzer(model, registry, isFreestanding).run(ranges);
}

std::string whyNotTaken(const pb::NodeProto& node, const Match& match, const PluginRegistry& registry) {
  const std::string nameSpace = pluginAttribute(node, "plugin_namespace");
  const std::string domain = nameSpace.empty() ? domainOf(node.domain()) : nameSpace;
  if (match.hasCreator) return labelOf(node.name(), domain, node.op_type()) + ": " + match.refusal;
  if (match.isStandard)
    return labelOf(node.name(), domain, node.op_type()) + " has no operator of Ferrule's or of a plugin";
  return "node \"" + node.name() + "\" needs " +
         registry.explainMiss(node.op_type(), pluginAttribute(node, "plugin_version"), domain, CreatorKind::kOperator);
}

}  // namespace ferrule::detail
