/// A two-stage detector runs a head on every position and then keeps a few. Where it keeps whole rows, they are taken
/// before the linear layers, which treat each row alone.
#include <algorithm>
#include <ranges>

#include "builder/body_editor.hpp"
#include "builder/passes.hpp"

namespace ferrule::detail {
namespace {

using Ints = std::vector<int64_t>;

/// The [N, K, 1] indices that `indices` repeats along its last axis, or -1.
ValueId rowIndicesOf(BodyEditor& editor, ValueId indices) {
  const Node* maker = editor.at(editor.makerOf(indices).value_or(SIZE_MAX));
  if (maker == nullptr || !(maker->is("Tile") || maker->is("Expand"))) return -1;
  const auto& before = editor.graph.values[maker->inputs[0]].dims;
  const auto& after = editor.graph.values[indices].dims;
  const bool repeats = before && after && before->size() == 3 && after->size() == 3 &&
                       std::equal(before->begin(), before->end() - 1, after->begin()) &&
                       editor.graph.sizes->valueOf(before->back()) == 1;
  return repeats ? maker->inputs[0] : -1;
}

/// Whether the node is a linear layer on [N, rows, C] that adds at most a constant for each row.
bool keepsRowsApart(const Graph& graph, const Node* node) {
  if (node == nullptr || !node->is("FusedGemm")) return false;
  const auto& from = graph.values[node->inputs[0]].dims.value();
  const auto& to = graph.values[node->outputs[0]].dims.value();
  if (from.size() != 3 || to.size() != 3 || from[0] != to[0] || !graph.sizes->valueOf(from[2])) return false;
  if (inputOr(*node, 3) < 0) return true;
  // An input with one row would be broadcast to the constant's.
  const Tensor& added = graph.values[node->inputs[3]].constant;
  const Ints dims = graph.dimsOf(node->outputs[0]).value();
  return added && from[1] == to[1] && dims[1] > 0 && added.shape() == Shape{1, dims[1], dims[2]};
}

void gatherFirst(BodyEditor& editor, const Node& gather) {
  Graph& graph = editor.graph;
  std::vector<const Node*> layers;
  for (ValueId value = gather.inputs[0]; keepsRowsApart(graph, editor.privateMakerOf(value));
       value = layers.back()->inputs[0])
    layers.push_back(editor.privateMakerOf(value));
  const ValueId rows = layers.empty() ? -1 : rowIndicesOf(editor, gather.inputs[1]);
  if (rows < 0 || (fieldOf<int64_t>(gather, "axis") + 3) % 3 != 1 ||
      graph.values[gather.outputs[0]].dims.value()[2] != graph.values[gather.inputs[0]].dims.value()[2] ||
      graph.countOf(gather.outputs[0], Case::kGuessed).value_or(INT64_MAX) >=
          graph.countOf(gather.inputs[0], Case::kGuessed))
    return;

  std::vector<Node> made;
  const auto add = [&](const char* type, const std::vector<ValueId>& inputs, const Fields& fields) {
    made.push_back(editor.make(gather, type, inputs, -1, fields));
    return made.back().outputs[0];
  };
  const auto list = [&](const Ints& values) {
    return editor.addConstant(gather.name + "/list", Tensor(values.data(), {std::ssize(values)}).copyTo("cpu://"));
  };
  const ValueId source = layers.back()->inputs[0];
  const ValueId spread = add("Expand", {rows, list({1, 1, graph.dimsOf(source).value()[2]})}, {});
  ValueId value = add("GatherElements", {source, spread}, {{"axis", int64_t{1}}});
  std::vector group{editor.indexOf(gather)};
  for (const Node* layer : std::views::reverse(layers)) {
    std::vector<ValueId> inputs = layer->inputs;
    inputs[0] = value;
    if (inputOr(*layer, 3) >= 0)
      inputs[3] =
          add("Gather", {add("Squeeze", {inputs[3], list({0})}, {}), add("Squeeze", {rows, list({2})}, {})}, {});
    const ValueId output = layer == layers.front() ? gather.outputs[0] : -1;
    made.push_back(editor.make(*layer, "FusedGemm", inputs, output, layer->match.instance->fields()));
    value = made.back().outputs[0];
    group.push_back(editor.indexOf(*layer));
  }
  editor.replace(group, std::move(made));
}

}  // namespace

void gatherBeforeProducts(Graph& graph, Matcher& matcher) {
  editEachNode(graph, matcher, [](BodyEditor& editor, size_t /*index*/, const Node& node) {
    if (node.is("GatherElements")) gatherFirst(editor, node);
  });
}

}  // namespace ferrule::detail
