/// A Concat of all the pieces of a Split takes the whole in their place. That can then be computed inside the Concat's
/// output, and the pieces are views of it.
#include <algorithm>

#include "builder/body_editor.hpp"
#include "builder/passes.hpp"

namespace ferrule::detail {
namespace {

void join(BodyEditor& editor, size_t index) {
  const Node& concat = *editor.at(index);
  const auto rank = std::ssize(editor.graph.values[concat.outputs[0]].dims.value());
  const auto axisOf = [&](const Node& node) { return (fieldOf<int64_t>(node, "axis") + rank) % rank; };
  std::vector<ValueId> inputs;
  for (std::span rest(concat.inputs); !rest.empty();) {
    const Node* maker = editor.at(editor.makerOf(rest[0]).value_or(SIZE_MAX));
    const bool isWhole = maker != nullptr && maker->is("Split") && maker->match.isDense && maker->match.definition &&
                         axisOf(*maker) == axisOf(concat) && maker->outputs.size() <= rest.size() &&
                         std::ranges::equal(maker->outputs, rest.first(maker->outputs.size()));
    inputs.push_back(isWhole ? maker->inputs[0] : rest[0]);
    rest = rest.subspan(isWhole ? maker->outputs.size() : 1);
  }
  if (inputs != concat.inputs)
    editor.replace({index},
                   {editor.make(concat, "Concat", inputs, concat.outputs[0], concat.match.instance->fields())});
}

}  // namespace

void joinSplits(Graph& graph, Matcher& matcher) {
  editEachNode(graph, matcher, [](BodyEditor& editor, size_t index, const Node& node) {
    if (node.is("Concat")) join(editor, index);
  });
}

}  // namespace ferrule::detail
