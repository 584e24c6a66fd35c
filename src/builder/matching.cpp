#include "builder/matching.hpp"

#include <fmt/ranges.h>
#include <onnx/defs/schema.h>

#include <algorithm>

#include "binding/bound_operator.hpp"
#include "core/fail.hpp"

namespace ferrule::detail {
namespace {

/// A later opset may give a node another meaning than its dense operator has.
constexpr int64_t kNewestDenseOpset = 29;

/// An attribute with which TensorRT's exporters name the plugin, or "".
std::string pluginAttribute(const Node& node, const char* name) {
  const pb::AttributeProto* found = node.attribute(name);
  if (found == nullptr) return "";
  return found->has_i() ? std::to_string(found->i()) : found->s();
}

std::string nameSpaceOf(const Node& node) {
  const std::string named = pluginAttribute(node, "plugin_namespace");
  return named.empty() ? node.domain : named;
}

Fields fieldsOf(const Node& node) {
  if (!node.bodies.empty())
    fail(ErrorCode::kInvalidModel, "attribute {:?} is of a kind that no field has", node.bodies[0].attribute);
  Fields fields;
  for (size_t i = 0; node.attributes && i < node.attributes->size(); ++i) {
    const pb::AttributeProto& attribute = (*node.attributes)[i];
    if (attribute.name() != "plugin_version" && attribute.name() != "plugin_namespace")
      fields[attribute.name()] = fieldOf(attribute);
  }
  return fields;
}

/// Adds what a dense operator must be told, since neither a field nor a plan can hold it.
void addDenseFields(const Graph& graph, const Node& node, Fields& fields) {
  const ValueId first = node.inputs.empty() ? -1 : node.inputs[0];
  if (const pb::AttributeProto* value = node.is("ConstantOfShape") ? node.attribute("value") : nullptr) {
    fields["value_type"] = int64_t{value->t().data_type()};
    if (std::holds_alternative<std::vector<int64_t>>(fields["value"]))
      fields["value_int"] = fields.extract("value").mapped();
  }
  if (node.is("Range") && first >= 0) fields["value_type"] = int64_t{graph.values[first].element};
  if (node.is("GatherND") && node.inputs.size() == 2 && node.inputs[1] >= 0) {
    const Dims dims = graph.dimsOf(node.inputs[1]);
    fields["tuple_length"] = dims && !dims->empty() ? dims->back() : -1;
  }
  if (node.is("Squeeze") && first >= 0 && !fields.contains("axes") && (node.inputs.size() < 2 || node.inputs[1] < 0)) {
    const std::vector<int64_t> dims = graph.dimsOf(first).value_or(std::vector<int64_t>{-1});
    std::vector<int64_t> axes;
    for (int64_t axis = 0; axis < std::ssize(dims); ++axis) {
      if (dims[axis] == 1) axes.push_back(axis);
    }
    if (std::ranges::count(dims, -1) == 0) fields["axes"] = axes;
  }
}

Signature signatureFor(const Graph& graph, const Node& node, Case assumed) {
  Signature signature{{}, node.outputs.size()};
  for (const ValueId input : node.inputs) {
    InputKind& kind = signature.inputs.emplace_back();
    if (input < 0) continue;
    const Dims dims = graph.dimsOf(input, assumed);
    const int64_t count = graph.countOf(input, assumed).value_or(-1);
    kind = {true, graph.values[input].type(), dims ? static_cast<int32_t>(dims->size()) : FERRULE_ANY_RANK,
            static_cast<int32_t>(std::min<int64_t>(count, INT32_MAX))};
  }
  return signature;
}

}  // namespace

bool isRepeatable(const Node& node) {
  return node.schema != nullptr && node.bodies.empty() &&
         (node.match.isDense || node.schema->GetNodeDeterminism() == pb::OpSchema::NodeDeterminism::Deterministic);
}

bool isRuntimesOwn(const Node& node) {
  return node.domain.starts_with("com.microsoft") || node.domain.starts_with("com.ms.") ||
         node.domain.starts_with("ai.onnx.");
}

Matcher::Matcher(const PluginRegistry& registry)
    : registry_(registry), operators_(registry.getVisibleCreators(CreatorKind::kOperator)) {}

CreatorHandle Matcher::findCreator(const Graph& graph, const Node& node) const {
  const std::string version = pluginAttribute(node, "plugin_version");
  if (!version.empty()) return registry_.findCreator(node.type, version, nameSpaceOf(node), CreatorKind::kOperator);
  return newestCreator(operators_, nameSpaceOf(node), node.type,
                       opsetOf(*graph.header, node.domain).value_or(INT32_MAX));
}

void Matcher::match(const Graph& graph, Node& node) {
  CreatorHandle creator = findCreator(graph, node);
  const int64_t opset = opsetOf(*graph.header, "").value_or(INT32_MAX);
  const bool isDense = !creator && node.domain.empty() && node.schema != nullptr && opset <= kNewestDenseOpset;
  if (isDense) creator = newestCreator(operators_, kDenseDomain, node.type, opset);
  if (!creator) return;
  try {
    Fields fields = fieldsOf(node);
    if (isDense) addDenseFields(graph, node, fields);
    if (isDense && node.is("Squeeze") && fields.contains("axes") &&
        fields["axes"] == FieldValue(std::vector<int64_t>()) && node.attribute("axes") == nullptr &&
        node.inputs.size() == 1) {
      creator = newestCreator(operators_, kDenseDomain, "Identity");
      fields.clear();
    }
    match(graph, node, creator, fields);
  } catch (const Error& error) {
    node.match = {.refusal = error.what(), .hasCreator = true};
  }
  node.match.isDense = isDense;
}

void Matcher::match(const Graph& graph, Node& node, const CreatorHandle& creator, const Fields& fields,
                    TensorLayout layout) {
  node.match = {.hasCreator = true};
  try {
    node.match.instance = std::make_shared<Instance>(creator, fields, graph.constantsOf(node));
    define(graph, node, layout);
  } catch (const Error& error) {
    node.match.instance = nullptr;
    node.match.definition = nullptr;
    node.match.refusal = error.what();
  }
}

void Matcher::define(const Graph& graph, Node& node, TensorLayout layout) {
  Match& match = node.match;
  for (int32_t i = 0; i < std::ssize(node.inputs); ++i) {
    if (node.inputs[i] < 0 || graph.values[node.inputs[i]].type() != DataType::kNone) continue;
    if (graph.values[node.inputs[i]].isTyped())
      fail(ErrorCode::kInvalidModel, "one of its inputs is not a tensor of a type that Ferrule has");
    // Another's type may be assumed, since the delegate checks it; a standard node is safer left to the delegate.
    match.lacksTypes = node.schema != nullptr;
    if (match.lacksTypes) fail(ErrorCode::kInvalidModel, "the type of one of its inputs is not known");
    if (match.assumedInput < 0) match.assumedInput = i;
  }

  const auto attempt = [&](Case assumed) {
    Signature signature = signatureFor(graph, node, assumed);
    signature.layout = layout;
    match.definition = shared(match.instance->define(signature));
    match.signature = signature;
    match.isRankGuessed = match.definition->rankGuessed || assumed != Case::kAny;
  };
  std::exception_ptr refusal;
  try {
    attempt(Case::kAny);
  } catch (const Error&) {
    refusal = std::current_exception();
  }
  if ((refusal || match.isRankGuessed) &&
      signatureFor(graph, node, Case::kLikely).inputs != signatureFor(graph, node, Case::kAny).inputs) {
    try {
      attempt(Case::kLikely);
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): a hint is never the reason for a refusal.
    }
  }
  if (!match.definition) std::rethrow_exception(refusal);
  if (node.outputs.size() > match.plan().outputs.size())
    fail(ErrorCode::kInvalidModel, "it has {} outputs, but the node lists {}", match.plan().outputs.size(),
         node.outputs.size());
  // The delegate may take what breaks the operator's requirements, and otherwise says why in ONNX's terms.
  if (node.schema == nullptr || match.isRankGuessed) return;
  if (const std::string* broken = graph.evaluate(node, Case::kAny).brokenRequirement())
    fail(ErrorCode::kInvalidModel, "{}{}", *broken, describeInputShapes(graph, node));
}

std::shared_ptr<const PlanWithCode> Matcher::shared(PlanWithCode definition) {
  flatbuffers::FlatBufferBuilder plan;
  plan.Finish(format::Plan::Pack(plan, &definition.plan));
  std::string key(reinterpret_cast<const char*>(plan.GetBufferPointer()), plan.GetSize());
  key += textOf(std::as_bytes(std::span(definition.code)));
  key += fmt::format("{} {} {}", definition.rankGuessed, definition.layoutPreference.value_or(-1),
                     fmt::join(definition.uris, " "));
  auto& known = definitions_[std::move(key)];
  if (!known) known = std::make_shared<const PlanWithCode>(std::move(definition));
  return known;
}

bool Matcher::redefine(Node& node, TensorLayout layout) try {
  Signature signature = node.match.signature;
  signature.layout = layout;
  node.match.definition = shared(node.match.instance->define(signature));
  node.match.signature = std::move(signature);
  return true;
} catch (const Error&) {
  return false;
}

bool Matcher::isTuned(const Node& node, const Machine& machine) {
  if (!node.match.definition || node.match.isRankGuessed) return false;
  if (node.match.isTunedFor(machine)) return true;
  Node trial{.match = node.match};
  return node.match.definition->layoutPreference == FERRULE_PREFER_CHANNELS_LAST &&
         redefine(trial, TensorLayout::kChannelsLast) && trial.match.isTunedFor(machine);
}

std::string Matcher::whyNotTaken(const Node& node, const std::string& target) const {
  const std::string label = labelOf(node.name, nameSpaceOf(node), node.type);
  if (node.match.definition) return label + " has no tactic for " + target;
  if (node.match.hasCreator) return label + ": " + node.match.refusal;
  if (node.schema != nullptr) return label + " has no operator of Ferrule's or of a plugin";
  const std::string miss = registry_.explainMiss(node.type, pluginAttribute(node, "plugin_version"), nameSpaceOf(node),
                                                 CreatorKind::kOperator);
  return fmt::format("node \"{}\" needs {}{}", node.name, miss,
                     isRuntimesOwn(node) ? "" : "\n  pass its library with --plugin (plugins=[...])");
}

}  // namespace ferrule::detail
