#include <ferrule/interrupt.hpp>

#include <algorithm>
#include <array>
#include <unordered_set>

#include "builder/fold.hpp"
#include "builder/onnx_inference.hpp"
#include "builder/passes.hpp"
#include "core/fail.hpp"

namespace ferrule::detail {
namespace {

/// The standard nodes without an operator whose first output has the shape of their first input.
bool keepsShape(const Node& node) {
  static constexpr std::array kTypes{
      "BitwiseNot", "DequantizeLinear", "DynamicQuantizeLinear", "Hardmax",   "MeanVarianceNormalization",
      "Mish",       "QuantizeLinear",   "ScatterElements",       "ScatterND", "Shrink",
      "Trilu"};
  return std::ranges::any_of(kTypes, [&](const char* type) { return node.is(type); });
}

/// The nodes whose sizes ONNX's rules are known to get wrong.
bool isOftenMisjudged(const Node& node) {
  return node.is("Resize") || node.is("Upsample") || (node.schema != nullptr && node.attribute("ceil_mode") != nullptr);
}

class Inference {
 public:
  Inference(Graph& graph, Matcher& matcher, bool folds) : graph_(graph), sizes_(*graph.sizes), matcher_(matcher) {
    if (folds) folder_.emplace(graph);
  }

  void infer(Body& body) {
    std::vector<Node> kept;
    kept.reserve(body.nodes.size());
    inferInto(kept, body.nodes);
    body.nodes = std::move(kept);
  }

 private:
  void inferInto(std::vector<Node>& kept, std::vector<Node>& nodes) {
    for (Node& each : nodes) {
      Interrupter::check();
      Node node = std::move(each);
      if (Body* branch = folder_ ? knownBranchOf(node) : nullptr) {
        inferInto(kept, branch->nodes);
        std::vector<Node> copies = copiesOf(branch->outputs, node);
        inferInto(kept, copies);
        continue;
      }
      infer(node);
      if (!folder_ || !folder_->fold(node)) kept.push_back(std::move(node));
    }
  }

  /// The branch that an If takes in every run, or null.
  Body* knownBranchOf(Node& node) const {
    if (!node.is("If") || node.inputs.size() != 1 || node.inputs[0] < 0) return nullptr;
    const Tensor& condition = graph_.values[node.inputs[0]].constant;
    if (!condition || condition.type() != DataType::kBool || condition.count() != 1) return nullptr;
    const auto branch =
        std::ranges::find(node.bodies, *condition.data<bool>() ? "then_branch" : "else_branch", &Body::attribute);
    const bool fits =
        branch != node.bodies.end() && branch->inputs.empty() && branch->outputs.size() == node.outputs.size();
    return fits ? &*branch : nullptr;
  }

  /// The nodes that make the outputs of `node` from `sources`.
  std::vector<Node> copiesOf(const std::vector<ValueId>& sources, const Node& node) const {
    pb::NodeProto identity;
    identity.set_op_type("Identity");
    const pb::OpSchema* schema = schemaOf(identity, *graph_.header);
    std::vector<Node> copies;
    for (size_t i = 0; i < sources.size(); ++i) {
      const ValueId output = node.outputs[i];
      if (output >= 0)
        copies.push_back({graph_.values[output].name, "", "Identity", {sources[i]}, {output}, nullptr, schema});
    }
    return copies;
  }

  void infer(Node& node) {
    matcher_.match(graph_, node);
    if (node.match.definition) inferTypes(node);
    if (node.match.definition && !node.match.isRankGuessed) {
      inferSizes(node);
    } else {
      inferForeign(node);
    }
    node.isEarly = isShapeArithmetic(node);
    if (!node.isEarly) return;
    for (const ValueId output : node.outputs) {
      if (output >= 0) graph_.values[output].isEarly = true;
    }
    inferContents(graph_, node);
  }

  void inferTypes(const Node& node) {
    const Plan& plan = node.match.plan();
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] >= 0) graph_.values[node.inputs[i]].element = plan.inputs[i].type;
    }
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] >= 0) graph_.values[node.outputs[i]].element = plan.outputs[i].type;
    }
  }

  void inferSizes(Node& node) {
    auto dims = graph_.outputDimsOf(node);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] >= 0) graph_.values[node.outputs[i]].dims = std::move(dims[i]);
    }
    node.misleadsOnnx = node.match.isDense && isOftenMisjudged(node) && isMisjudged(node);
  }

  /// The delegate is told every size that is a fact, and prefers to know nothing where that contradicts ONNX's rules.
  /// A size that is only likely cannot be told, so the delegate would believe the rules.
  bool isMisjudged(Node& node) {
    const ValueId output = node.outputs[0];
    if (output < 0 || graph_.dimsOf(output, Case::kLikely) == graph_.dimsOf(output, Case::kTypical)) return false;
    const std::vector<int64_t> ours = graph_.dimsOf(output, Case::kLikely).value();
    const auto agree = [](int64_t a, int64_t b) { return a == b || a < 0 || b < 0; };
    const Dims theirs = dimsOf(inferByOnnx(graph_, node, Case::kLikely, {})[0]);
    return theirs && !std::ranges::equal(ours, *theirs, agree);
  }

  void inferForeign(Node& node) {
    std::unordered_set<const Body*> inferred;
    const BodyInference inferBody = [&](Body& body, std::span<const pb::TypeProto* const> types) {
      if (!inferred.insert(&body).second) return;
      for (size_t i = 0; i < body.inputs.size(); ++i) {
        const pb::TypeProto& type =
            i < types.size() && types[i] != nullptr ? *types[i] : pb::TypeProto::default_instance();
        describe(body.inputs[i], type, type);
      }
      infer(body);
    };
    std::vector<pb::TypeProto> facts(node.outputs.size());
    if (node.schema != nullptr) facts = inferByOnnx(graph_, node, Case::kAny, inferBody);
    for (Body& body : node.bodies) inferBody(body, {});
    const auto isHinted = [&](ValueId input) {
      return input >= 0 && graph_.dimsOf(input, Case::kLikely) != graph_.dimsOf(input);
    };
    const bool hasHints = node.schema != nullptr && std::ranges::any_of(node.inputs, isHinted);
    const std::vector<pb::TypeProto> hints = hasHints ? inferByOnnx(graph_, node, Case::kLikely, inferBody) : facts;
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] >= 0) describe(node.outputs[i], facts[i], hints[i]);
    }
    if (keepsShape(node) && !node.inputs.empty() && node.inputs[0] >= 0 && !node.outputs.empty() &&
        node.outputs[0] >= 0)
      graph_.values[node.outputs[0]].dims = graph_.values[node.inputs[0]].dims;
    if (node.match.definition) addHintsOfOperator(node);
  }

  /// For a node whose ranks are not facts.
  void addHintsOfOperator(const Node& node) {
    if (node.match.definition->rankGuessed) return;
    PlanValues values = graph_.evaluate(node, Case::kLikely);
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      if (node.outputs[i] < 0) continue;
      auto& dims = graph_.values[node.outputs[i]].likelyDims.emplace();
      for (const int32_t dim : node.match.plan().outputs[i].dims) {
        const auto [size, state] = values.evaluator()[dim];
        dims.push_back(state == Evaluator::State::kKnown && size >= 0 ? size : -1);
      }
    }
  }

  /// Takes the type and the rank from `fact`, and the likely sizes from `hint` and from the model. A type that only the
  /// model gives counts as a fact too, since the delegate checks it.
  void describe(ValueId id, const pb::TypeProto& fact, const pb::TypeProto& hint) {
    Value& value = graph_.values[id];
    const pb::TypeProto& declared = value.declared ? *value.declared : pb::TypeProto::default_instance();
    for (const pb::TypeProto* type : {&fact, &declared}) {
      if (value.isTyped() || type->value_case() == 0) continue;
      value.element = type->tensor_type().elem_type();
      if (!type->has_tensor_type()) value.container = std::make_shared<pb::TypeProto>(withoutShapes(*type));
    }
    const Dims ranked = dimsOf(fact);
    Dims likely = ranked;
    for (const Dims& other : {dimsOf(hint), dimsOf(declared)}) {
      if (!likely) likely = other;
      for (size_t axis = 0; other && other->size() == likely->size() && axis < other->size(); ++axis) {
        if ((*likely)[axis] < 0) (*likely)[axis] = (*other)[axis];
      }
    }
    if (!ranked) {
      value.likelyDims = likely;
      return;
    }
    value.dims.emplace();
    for (const int64_t dim : likely.value())
      value.dims->push_back(sizes_.unknown({.likely = dim >= 0 ? std::optional(dim) : std::nullopt}));
  }

  bool isShapeArithmetic(const Node& node) const {
    if (!node.match.isDense || !node.match.definition || node.match.isRankGuessed || !node.match.plan().sizes.empty())
      return false;
    const auto isShort = [&](ValueId value) {
      return value < 0 || graph_.countOf(value).value_or(INT64_MAX) <= kLongestShapeValue;
    };
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (node.inputs[i] < 0 || node.match.plan().inputs[i].shape_only) continue;
      const Value& input = graph_.values[node.inputs[i]];
      if (!input.isEarly && !(input.constant && isShort(node.inputs[i]))) return false;
    }
    return std::ranges::all_of(node.outputs, isShort);
  }

  Graph& graph_;
  Sizes& sizes_;
  Matcher& matcher_;
  std::optional<Folder> folder_;
};

}  // namespace

void inferFacts(Graph& graph, Matcher& matcher, bool folds) {
  Inference(graph, matcher, folds).infer(graph.main);
  for (const ValueId id : graph.main.outputs) {
    const Value& output = graph.values[id];
    if (!output.isTyped()) fail(ErrorCode::kInvalidModel, "output {:?} has no type", output.name);
    const DataType declared = output.declared ? typeOf(*output.declared) : DataType::kNone;
    if (declared == DataType::kNone || output.type() == DataType::kNone || declared == output.type()) continue;
    fail(ErrorCode::kInvalidModel, "the model declares {:?} as {}, but it is {}", output.name, nameOf(declared),
         nameOf(output.type()));
  }
}

}  // namespace ferrule::detail
