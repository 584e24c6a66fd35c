#include "builder/pattern.hpp"

#include <onnx/defs/parser.h>
#include <onnx/defs/schema.h>

#include <algorithm>
#include <map>
#include <set>

#include "core/fail.hpp"

namespace ferrule::detail {
namespace {

/// As a tensor or as an attribute's reference, this matches anything.
constexpr std::string_view kAnything = "_";

/// Makes 2, 2.0 and [2] alike, as they are to an operator that takes an attribute in one opset and an input in the
/// next.
std::variant<std::string, std::vector<double>> comparable(const FieldValue& value) {
  return std::visit(
      [](const auto& held) -> std::variant<std::string, std::vector<double>> {
        if constexpr (std::is_same_v<decltype(held), const std::string&>) {
          return held;
        } else if constexpr (requires { held.begin(); }) {
          return std::vector<double>(held.begin(), held.end());
        } else {
          return std::vector{static_cast<double>(held)};
        }
      },
      value);
}

std::optional<FieldValue> valueOf(const pb::AttributeProto& attribute) try {
  return fieldOf(attribute);
} catch (const Error&) {
  return std::nullopt;
}

/// With more axes, even one number could add axes to what it is combined with.
std::optional<FieldValue> valueOf(const Tensor& constant) {
  if (!constant || constant.shape().size() > 1 || constant.count() > kLongestShapeValue) return std::nullopt;
  return listOf(constant);
}

bool isSameType(const pb::NodeProto& a, const Node& b) {
  return a.op_type() == b.type && domainOf(a.domain()) == b.domain && b.bodies.empty() && b.inner.empty();
}

bool commutes(const pb::NodeProto& node) {
  static const std::set<std::string> kTypes{"Add", "And", "Equal", "Max", "Min", "Mul", "Or", "Sum", "Xor"};
  return node.input_size() == 2 && domainOf(node.domain()).empty() && kTypes.contains(node.op_type());
}

}  // namespace

/// Pairs the pattern's tensors with the graph's, from the output back. It is copied where there is a choice.
class Pattern::Search {
 public:
  Search(const Pattern& pattern, const IndexedBody& body) : pattern_(&pattern), body_(&body) {}

  bool run() {
    while (!pending.empty()) {
      const auto [ours, theirs] = pending.back();
      pending.pop_back();
      if (ours == kAnything) continue;
      const auto [paired, isNew] = tensors.emplace(ours, theirs);
      if (paired->second != theirs || ours.empty() != (theirs < 0)) return false;
      const pb::NodeProto* wanted = pattern_->makerOf(ours);
      if (!isNew || wanted == nullptr) continue;
      if (!(wanted->op_type() == "Constant" ? pairConstant(*wanted, theirs) : pairNode(*wanted, ours, theirs)))
        return false;
      if (!commutes(*wanted)) continue;
      if (Search straight = *this; straight.run()) {
        *this = std::move(straight);
        return true;
      }
      std::swap(pending.back().second, pending[pending.size() - 2].second);
    }
    return true;
  }

  std::vector<std::pair<std::string, ValueId>> pending;
  std::map<std::string, ValueId> tensors;
  std::map<const pb::NodeProto*, const Node*> nodes;
  Fields fields;

 private:
  const Tensor& constantOf(ValueId value) const { return body_->graph.values[value].constant; }

  const Node* makerOf(ValueId value) const {
    if (const auto maker = body_->makers.find(value); maker != body_->makers.end()) return &body_->nodes[maker->second];
    const auto folded = body_->graph.folded.find(value);
    return folded != body_->graph.folded.end() ? folded->second.get() : nullptr;
  }

  bool pairConstant(const pb::NodeProto& wanted, ValueId theirs) {
    return wanted.attribute_size() == 1 && accept(wanted.attribute(0), valueOf(constantOf(theirs)));
  }

  bool pairNode(const pb::NodeProto& wanted, const std::string& ours, ValueId theirs) {
    // The graph has none left.
    if (wanted.op_type() == "Identity" && wanted.input_size() == 1) {
      pending.emplace_back(wanted.input(0), theirs);
      return true;
    }
    const Node* maker = makerOf(theirs);
    if (maker == nullptr || !isSameType(wanted, *maker) || nodes.emplace(&wanted, maker).first->second != maker)
      return false;
    const Node& node = *maker;
    const auto output = std::ranges::find(wanted.output(), ours) - wanted.output().begin();
    if (wanted.output_size() != std::ssize(node.outputs) || node.outputs[output] != theirs) return false;

    std::vector<ValueId> inputs = node.inputs;
    if (!pairAttributes(wanted, node, inputs)) return false;
    while (std::ssize(inputs) > wanted.input_size() && inputs.back() < 0) inputs.pop_back();
    if (std::ssize(inputs) != wanted.input_size()) return false;
    for (int i = 0; i < wanted.input_size(); ++i) pending.emplace_back(wanted.input(i), inputs[i]);
    return true;
  }

  /// Empties each of `inputs` that stands for an attribute.
  bool pairAttributes(const pb::NodeProto& wanted, const Node& node, std::vector<ValueId>& inputs) {
    const pb::OpSchema* schema = node.schema;
    std::map<std::string, std::optional<FieldValue>> values;
    std::map<std::string, bool> isMet;
    if (schema != nullptr) {
      for (const auto& [name, declared] : schema->attributes()) {
        if (declared.default_value.has_name()) values[name] = valueOf(declared.default_value);
      }
    }
    for (size_t i = 0; node.attributes && i < node.attributes->size(); ++i) {
      const pb::AttributeProto& attribute = (*node.attributes)[i];
      std::optional<FieldValue>& value = values[attribute.name()];
      const std::optional<FieldValue> given = valueOf(attribute);
      if (!given || given != value) isMet[attribute.name()] = false;
      value = given;
    }
    for (const pb::AttributeProto& attribute : wanted.attribute()) {
      for (size_t i = 0; schema != nullptr && i < std::min(inputs.size(), schema->inputs().size()); ++i) {
        if (inputs[i] < 0 || schema->inputs()[i].GetName() != attribute.name()) continue;
        values[attribute.name()] = valueOf(constantOf(std::exchange(inputs[i], -1)));
      }
      bool& met = isMet[attribute.name()];
      met = met || accept(attribute, values[attribute.name()]);
    }
    return std::ranges::all_of(isMet, [](const auto& each) { return each.second; });
  }

  bool accept(const pb::AttributeProto& wanted, std::optional<FieldValue> given) {
    if (wanted.ref_attr_name() == kAnything) return true;
    if (!given) return false;
    if (wanted.ref_attr_name().empty()) return comparable(fieldOf(wanted)) == comparable(*given);
    if (wanted.type() == pb::AttributeProto::INT || wanted.type() == pb::AttributeProto::FLOAT) {
      if (const auto* integers = std::get_if<std::vector<int64_t>>(&*given); integers && integers->size() == 1) {
        given = int64_t{integers->front()};
      } else if (const auto* reals = std::get_if<std::vector<float>>(&*given); reals && reals->size() == 1) {
        given = float{reals->front()};
      }
    }
    return fields.emplace(wanted.ref_attr_name(), *given).first->second == *given;
  }

  const Pattern* pattern_;
  const IndexedBody* body_;
};

std::vector<Pattern> Pattern::declaredBy(const CreatorHandle& creator) try {
  std::vector<Pattern> patterns;
  const char* text = creator->abi->op->patterns;
  for (pb::OnnxParser parser(text != nullptr ? text : ""); !parser.EndOfInput();) {
    pb::FunctionProto function;
    if (const auto status = parser.Parse(function); !status.IsOK())
      fail(ErrorCode::kPlugin, "{}", status.ErrorMessage());
    patterns.push_back({creator, std::move(function)});
  }
  return patterns;
} catch (...) {
  rethrowWith(ErrorCode::kPlugin, "a pattern of " + qualifiedName(creator->nameSpace, creator->name));
}

Pattern::Pattern(CreatorHandle creator, pb::FunctionProto function)
    : creator_(std::move(creator)), function_(std::move(function)) {
  std::set<std::string> unread(function_.input().begin(), function_.input().end());
  for (int i = 0; i < function_.node_size(); ++i) {
    for (const std::string& name : function_.node(i).input()) {
      unread.erase(name);
      if (name.empty() || name == kAnything || makers_.contains(name) ||
          std::ranges::count(function_.input(), name) > 0)
        continue;
      fail(ErrorCode::kPlugin, "it reads {:?}, which is neither an input nor made before", name);
    }
    for (const std::string& name : function_.node(i).output()) makers_[name] = i;
    if (function_.node(i).output_size() == 1) unread.insert(function_.node(i).output(0));
  }
  if (function_.output_size() != 1 || !makers_.contains(function_.output(0)) || last().output_size() != 1)
    fail(ErrorCode::kPlugin, "it must have one output, which is the only one of its node");
  unread.erase(function_.output(0));
  if (!unread.empty()) fail(ErrorCode::kPlugin, "nothing reads {:?}", *unread.begin());
}

const pb::NodeProto* Pattern::makerOf(const std::string& name) const {
  const auto maker = makers_.find(name);
  return maker != makers_.end() ? &function_.node(maker->second) : nullptr;
}

std::optional<Occurrence> Pattern::find(const Node& last, const IndexedBody& body) const {
  for (const pb::OperatorSetIdProto& least : function_.opset_import()) {
    if (opsetOf(*body.graph.header, least.domain()).value_or(0) < least.version()) return std::nullopt;
  }
  if (last.outputs.size() != 1) return std::nullopt;
  Search search(*this, body);
  search.pending.emplace_back(function_.output(0), last.outputs[0]);
  if (!search.run()) return std::nullopt;

  Occurrence found{.fields = std::move(search.fields)};
  for (const auto& [wanted, node] : search.nodes) {
    const auto isFolded = [&](ValueId output) { return body.graph.folded.contains(output); };
    if (std::ranges::none_of(node->outputs, isFolded)) found.nodes.push_back(node - body.nodes.data());
  }
  for (const std::string& input : function_.input()) {
    const auto paired = search.tensors.find(input);
    found.inputs.push_back(paired != search.tensors.end() ? paired->second : -1);
  }
  for (const pb::AttributeProto& fixed : function_.attribute_proto())
    found.fields.emplace(fixed.name(), fieldOf(fixed));
  return found;
}

}  // namespace ferrule::detail
