#include "builder/graph.hpp"

#include <algorithm>

#include "binding/bound_operator.hpp"

namespace ferrule::detail {

const pb::AttributeProto* Node::attribute(std::string_view wanted) const {
  if (!attributes) return nullptr;
  const auto found =
      std::ranges::find(*attributes, wanted, [](const auto& each) -> std::string_view { return each.name(); });
  return found != attributes->end() ? &*found : nullptr;
}

bool Match::isTunedFor(const Machine& machine) const {
  const auto isTuned = [&](size_t tactic) { return !plan().tactics[tactic].scheme.empty(); };
  return definition && std::ranges::any_of(definition->tacticsFor(machine), isTuned);
}

std::string Node::label() const {
  return labelOf(name, domain, type);
}

ValueId Graph::addValue(const std::string& name) {
  std::string unique = name;
  while (const int earlier = nameUses[unique]++) unique += "#" + std::to_string(earlier + 1);
  values.push_back({std::move(unique)});
  return static_cast<ValueId>(values.size() - 1);
}

ValueId Graph::addValueLike(ValueId value, const std::string& suffix) {
  const Value& model = values[value];
  const ValueId added = addValue(model.name + suffix);
  values[added].element = model.element;
  values[added].container = model.container;
  values[added].dims = model.dims;
  values[added].likelyDims = model.likelyDims;
  return added;
}

void Graph::setConstant(ValueId value, const Tensor& constant) {
  Value& target = values[value];
  target.constant = constant;
  target.element = static_cast<int32_t>(constant.type());
  target.contents.reset();
  target.isEarly = false;
  target.dims.emplace();
  for (const int64_t dim : constant.shape()) target.dims->push_back(sizes->constant(dim));
}

Dims Graph::dimsOf(ValueId value, Case assumed) const {
  const auto& facts = values[value].dims;
  if (!facts) return assumed >= Case::kLikely ? values[value].likelyDims : std::nullopt;
  std::vector<int64_t> dims;
  dims.reserve(facts->size());
  for (const Size dim : *facts) dims.push_back(std::max<int64_t>(sizes->valueOf(dim, assumed).value_or(-1), -1));
  return dims;
}

std::optional<int64_t> Graph::countOf(ValueId value, Case assumed) const {
  int64_t count = 1;
  for (const int64_t dim : dimsOf(value, assumed).value_or(std::vector<int64_t>{-1})) {
    if (dim < 0 || __builtin_mul_overflow(count, dim, &count)) return std::nullopt;
  }
  return count;
}

std::vector<Tensor> Graph::constantsOf(const Node& node) const {
  std::vector<Tensor> constants;
  const auto isConstant = [&](ValueId input) { return input >= 0 && values[input].constant; };
  if (std::ranges::none_of(node.inputs, isConstant)) return constants;
  constants.reserve(node.inputs.size());
  for (const ValueId input : node.inputs) constants.push_back(input >= 0 ? values[input].constant : Tensor());
  return constants;
}

Size Graph::sizeFor(const Node& node, const Formula& leaf) const {
  const bool isNumber = leaf.op == FERRULE_EXPR_SCALAR || leaf.op == FERRULE_EXPR_ELEMENT;
  if (!isNumber && leaf.op != FERRULE_EXPR_DIMENSION) return nullptr;
  const format::PlanInputT& declared = node.match.plan().inputs[leaf.a];
  const Value& input = values[node.inputs[leaf.a]];
  if (!isNumber) return input.dims && std::ssize(*input.dims) == declared.rank ? (*input.dims)[leaf.b] : nullptr;
  const auto length = static_cast<size_t>(leaf.op == FERRULE_EXPR_SCALAR ? 1 : declared.length);
  const int32_t index = leaf.op == FERRULE_EXPR_SCALAR ? 0 : leaf.b;
  if (input.constant && input.constant.count() == length)
    return sizes->constant(hostValueOf(input.constant.data(), input.type(), index, declared));
  const bool hasIt = input.contents && input.contents->size() == length && declared.scalar_type == FERRULE_INT64;
  return hasIt ? (*input.contents)[index] : nullptr;
}

std::vector<std::vector<Size>> Graph::outputDimsOf(const Node& node) const {
  const Plan& plan = node.match.plan();
  std::vector<int32_t> formulas;
  for (const format::PlanOutputT& output : plan.outputs)
    formulas.insert(formulas.end(), output.dims.begin(), output.dims.end());
  const auto all = sizes->substitute(plan, formulas, [&](const Formula& leaf) { return sizeFor(node, leaf); });
  std::vector<std::vector<Size>> dims;
  for (auto next = all.begin(); const format::PlanOutputT& output : plan.outputs) {
    dims.emplace_back(next, next + std::ssize(output.dims));
    next += std::ssize(output.dims);
  }
  return dims;
}

PlanValues Graph::evaluate(const Node& node, Case assumed) const {
  PlanValues result(node.match.plan());
  result.evaluator().update([&](const Formula& leaf) -> std::optional<int64_t> {
    if (const Size size = sizeFor(node, leaf)) return sizes->valueOf(size, assumed);
    if (leaf.op != FERRULE_EXPR_DIMENSION) return std::nullopt;
    const Dims hint = dimsOf(node.inputs[leaf.a], assumed);
    const bool isHinted = hint && std::ssize(*hint) == node.match.plan().inputs[leaf.a].rank && (*hint)[leaf.b] >= 0;
    return isHinted ? std::optional((*hint)[leaf.b]) : std::nullopt;
  });
  return result;
}

void rewireReads(Node& node, const std::function<void(ValueId&)>& visit) {
  for (ValueId& input : node.inputs) {
    if (input >= 0) visit(input);
  }
  // A region or a part lists all that it reads from outside.
  if (node.kind != Node::Kind::kPlain) return;
  for (Node& replaced : node.inner) rewireReads(replaced, visit);
  for (Body& body : node.bodies) {
    for (Node& each : body.nodes) rewireReads(each, visit);
    for (ValueId& output : body.outputs) visit(output);
  }
}

void forEachRead(const Node& node, const std::function<void(ValueId)>& visit) {
  rewireReads(const_cast<Node&>(node), [&](const ValueId& value) { visit(value); });
}

void forEachMade(const Node& node, const std::function<void(ValueId)>& visit) {
  for (const ValueId output : node.outputs) {
    if (output >= 0) visit(output);
  }
  for (const Node& each : node.inner) forEachMade(each, visit);
  for (const Body& body : node.bodies) {
    std::ranges::for_each(body.inputs, visit);
    for (const Node& each : body.nodes) forEachMade(each, visit);
  }
}

void forEachNode(std::vector<Node>& nodes, const std::function<void(Node&)>& visit) {
  for (Node& node : nodes) {
    visit(node);
    forEachNode(node.inner, visit);
    for (Body& body : node.bodies) forEachNode(body.nodes, visit);
  }
}

void forEachBody(Body& body, const std::function<void(Body&)>& visit) {
  for (Node& node : body.nodes) {
    for (Body& inner : node.bodies) forEachBody(inner, visit);
  }
  visit(body);
}

std::unordered_map<ValueId, size_t> makersIn(const std::vector<Node>& nodes) {
  std::unordered_map<ValueId, size_t> makers;
  makers.reserve(nodes.size());
  for (size_t i = 0; i < nodes.size(); ++i) {
    for (const ValueId output : nodes[i].outputs) {
      if (output >= 0) makers[output] = i;
    }
  }
  return makers;
}

}  // namespace ferrule::detail
