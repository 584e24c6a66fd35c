/// Zeros round an image become the padding of the convolution that reads it.
#include <algorithm>

#include "builder/body_editor.hpp"
#include "builder/passes.hpp"

namespace ferrule::detail {
namespace {

using Ints = std::vector<int64_t>;

/// The amounts before each axis and then after each, if they are constants and the node adds zeros.
std::optional<Ints> zerosOf(const Graph& graph, const Node& pad) {
  const auto has = [&](size_t input) { return inputOr(pad, input) >= 0; };
  const std::optional<float> value = has(2) ? scalarOf(graph, pad.inputs[2], kMaxRank) : fieldOf<float>(pad, "value");
  if (fieldOf<std::string>(pad, "mode") != "constant" || value != 0 || has(3)) return std::nullopt;
  if (!has(1)) return fieldOf<Ints>(pad, "pads");
  const Tensor& amounts = graph.values[pad.inputs[1]].constant;
  if (amounts.type() != DataType::kInt64) return std::nullopt;
  return Ints(amounts.data<int64_t>(), amounts.data<int64_t>() + amounts.count());
}

void absorbPad(BodyEditor& editor, size_t index) {
  const Node& conv = *editor.at(index);
  const std::optional<size_t> maker = editor.makerOf(conv.inputs[0]);
  const Node* pad = editor.at(maker.value_or(SIZE_MAX));
  const auto& padding = fieldOf<std::string>(conv, "auto_pad");
  if (pad == nullptr || !pad->is("Pad") || !isDenseFloat(editor.graph, *pad) || padding.starts_with("SAME") ||
      editor.readersOf(conv.inputs[0]).size() != 1 || std::ranges::count(conv.inputs, conv.inputs[0]) != 1)
    return;
  const Ints zeros = zerosOf(editor.graph, *pad).value_or(Ints());
  const size_t rank = zeros.size() / 2;
  if (rank < 3 || std::ranges::min(zeros) < 0 ||
      std::ranges::max({zeros[0], zeros[1], zeros[rank], zeros[rank + 1]}) > 0)
    return;

  Fields fields = conv.match.instance->fields();
  Ints pads = padding == "VALID" ? Ints() : fieldOf<Ints>(conv, "pads");
  pads.resize(2 * (rank - 2));
  for (size_t axis = 0; axis < rank - 2; ++axis) {
    pads[axis] += zeros[2 + axis];
    pads[rank - 2 + axis] += zeros[rank + 2 + axis];
  }
  fields["pads"] = pads;
  fields["auto_pad"] = std::string("NOTSET");
  std::vector<ValueId> inputs = conv.inputs;
  inputs[0] = pad->inputs[0];
  editor.replace({maker.value(), index}, {editor.make(conv, "Conv", inputs, conv.outputs[0], fields)});
}

}  // namespace

void foldPads(Graph& graph, Matcher& matcher) {
  editEachNode(graph, matcher, [](BodyEditor& editor, size_t index, const Node& node) {
    if (node.is("Conv")) absorbPad(editor, index);
  });
}

}  // namespace ferrule::detail
