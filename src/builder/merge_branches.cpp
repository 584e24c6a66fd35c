/// The sum of two convolutions of one input is one convolution, if a window lies inside the other. RepVGG's blocks are
/// often exported that way.
#include <algorithm>

#include "builder/body_editor.hpp"
#include "builder/passes.hpp"

namespace ferrule::detail {
namespace {

bool isPlainConv(const Graph& graph, const Node* node) {
  return node != nullptr && node->is("Conv") && graph.values[node->inputs[1]].constant.shape().size() == 4 &&
         (inputOr(*node, 2) < 0 || graph.values[node->inputs[2]].constant) &&
         fieldOf<std::string>(*node, "auto_pad") == "NOTSET" &&
         listOr(*node, "dilations", 2, 1) == std::vector<int64_t>{1, 1};
}

/// The weights of both, if the window of `inner` lies inside that of `outer` and they give the same size.
Tensor joinedWeights(const Graph& graph, const Node& outer, const Node& inner) {
  const Tensor& large = graph.values[outer.inputs[1]].constant;
  const Tensor& small = graph.values[inner.inputs[1]].constant;
  std::vector<int64_t> margins = listOr(outer, "pads", 4, 0);
  std::ranges::transform(margins, listOr(inner, "pads", 4, 0), margins.begin(), std::minus());
  const Shape& shape = small.shape();
  const Shape framed{shape[0], shape[1], margins[0] + shape[2] + margins[2], margins[1] + shape[3] + margins[3]};
  if (std::ranges::min(margins) < 0 || framed != large.shape()) return {};
  Tensor joined = large.copyTo("cpu://");
  const float* from = small.data<float>();
  for (int64_t window = 0; window < shape[0] * shape[1]; ++window) {
    for (int64_t row = 0; row < shape[2]; ++row, from += shape[3]) {
      float* to = joined.data<float>() + (window * framed[2] + margins[0] + row) * framed[3] + margins[1];
      std::transform(from, from + shape[3], to, to, std::plus());
    }
  }
  return joined;
}

void merge(BodyEditor& editor, size_t index) {
  const Graph& graph = editor.graph;
  const Node& sum = *editor.at(index);
  const Node* outer = editor.privateMakerOf(sum.inputs[0]);
  const Node* inner = editor.privateMakerOf(sum.inputs[1]);
  if (outer == inner || !isPlainConv(graph, outer) || !isPlainConv(graph, inner) ||
      outer->inputs[0] != inner->inputs[0] || fieldOf<int64_t>(*outer, "group") != fieldOf<int64_t>(*inner, "group") ||
      listOr(*outer, "strides", 2, 1) != listOr(*inner, "strides", 2, 1))
    return;
  if (graph.countOf(outer->inputs[1]) < graph.countOf(inner->inputs[1])) std::swap(outer, inner);
  const Tensor weights = joinedWeights(graph, *outer, *inner);
  if (!weights) return;
  const Tensor bias = Tensor::empty(DataType::kFloat32, {weights.shape()[0]});
  const std::span biases(bias.data<float>(), bias.count());
  std::ranges::fill(biases, 0);
  for (const Node* conv : {outer, inner}) {
    if (inputOr(*conv, 2) < 0) continue;
    const float* own = graph.values[conv->inputs[2]].constant.data<float>();
    std::transform(biases.begin(), biases.end(), own, biases.begin(), std::plus());
  }
  const std::string& name = graph.values[sum.outputs[0]].name;
  const std::vector inputs{outer->inputs[0], editor.addConstant(name + "/weights", weights),
                           editor.addConstant(name + "/bias", bias)};
  editor.replace({editor.indexOf(*outer), editor.indexOf(*inner), index},
                 {editor.make(*outer, "Conv", inputs, sum.outputs[0], outer->match.instance->fields())});
}

}  // namespace

void mergeBranches(Graph& graph, Matcher& matcher) {
  editEachNode(graph, matcher, [](BodyEditor& editor, size_t index, const Node& node) {
    if (node.is("Add")) merge(editor, index);
  });
}

}  // namespace ferrule::detail
