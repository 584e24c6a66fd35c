/// On the CPU, a convolution takes the activation and the residual sum after it as its epilogue. A transposed one
/// becomes a plain one with a filter for each position in a block of outputs, and a DepthToSpace.
#include <algorithm>

#include "builder/epilogue.hpp"
#include "builder/passes.hpp"

namespace ferrule::detail {
namespace {

using Ints = std::vector<int64_t>;

void fuseConv(BodyEditor& editor, size_t index) {
  const Node& conv = *editor.at(index);
  Fusion fusion{{index}, conv.outputs[0], conv.match.instance->fields()};
  const Graph& graph = editor.graph;
  const auto hasOwnShape = [&](ValueId other) {
    return !graph.values[other].constant && graph.values[other].dims == graph.values[conv.outputs[0]].dims;
  };
  fusion.takeResidual(editor, "before", hasOwnShape);
  const Shape& filters = graph.values[conv.inputs[1]].constant.shape();
  fusion.takeActivation(editor, filters[0]);
  fusion.takeResidual(editor, "last", hasOwnShape);
  const bool hasFewChannels = fieldOf<int64_t>(conv, "group") == 1 && filters[1] <= kFewChannels;
  if (fusion.nodes.size() == 1 && !hasFewChannels) return;
  fusion.fields["any_layout"] = int64_t{hasFewChannels ? 1 : 0};
  const std::vector inputs{conv.inputs[0], conv.inputs[1], inputOr(conv, 2), fusion.residual};
  editor.replace(fusion.nodes,
                 {editor.make(conv, "FusedConv", inputs, fusion.result, fusion.fields, TensorLayout::kChannelsLast)});
}

/// From [C, F, kH, kW] to [stride × stride × F, C, kH / stride, kW / stride].
Tensor weightsByPosition(const Tensor& weights, int64_t stride) {
  const Shape& shape = weights.shape();
  const Shape taps{shape[2] / stride, shape[3] / stride};
  Tensor result = Tensor::empty(DataType::kFloat32, {stride * stride * shape[1], shape[0], taps[0], taps[1]});
  float* to = result.data<float>();
  for (int64_t filter = 0; filter < result.shape()[0]; ++filter) {
    const int64_t position = filter / shape[1];
    for (int64_t channel = 0; channel < shape[0]; ++channel) {
      const float* from = weights.data<float>() + (channel * shape[1] + filter % shape[1]) * shape[2] * shape[3];
      for (int64_t row = taps[0]; row-- > 0;) {
        for (int64_t column = taps[1]; column-- > 0;)
          *to++ = from[(position / stride + row * stride) * shape[3] + position % stride + column * stride];
      }
    }
  }
  return result;
}

/// Along its first axis.
Tensor repeated(const Tensor& tensor, int64_t times) {
  Shape shape = tensor.shape();
  shape[0] *= times;
  Tensor result = Tensor::empty(DataType::kFloat32, shape);
  for (int64_t i = 0; i < times; ++i)
    std::copy_n(tensor.data<float>(), tensor.count(), result.data<float>() + i * tensor.count());
  return result;
}

Tensor integersOf(const Ints& values) {
  return Tensor(values.data(), {std::ssize(values)}).copyTo("cpu://");
}

void lowerTransposed(BodyEditor& editor, size_t index) {
  Graph& graph = editor.graph;
  const Node& node = *editor.at(index);
  Fusion fusion{{index}, node.outputs[0]};
  const int64_t stride = listOr(node, "strides", 2, 1)[0];
  const Tensor weights = weightsByPosition(graph.values[node.inputs[1]].constant, stride);
  fusion.takeActivation(editor, weights.shape()[0]);
  const std::string& name = graph.values[fusion.result].name;
  std::vector<ValueId> inputs{node.inputs[0], editor.addConstant(name + "/weights_by_position", weights)};
  if (const ValueId bias = inputOr(node, 2); bias >= 0)
    inputs.push_back(
        editor.addConstant(name + "/bias_by_position", repeated(graph.values[bias].constant, stride * stride)));
  fusion.fields["pads"] =
      Ints{weights.shape()[2] - 1, weights.shape()[3] - 1, weights.shape()[2] - 1, weights.shape()[3] - 1};
  std::vector made{editor.make(node, "FusedConv", inputs, -1, fusion.fields, TensorLayout::kChannelsLast)};
  if (!made[0].match.definition) return;

  const Ints pads = listOr(node, "pads", 4, 0);
  const Ints extra = listOr(node, "output_padding", 2, 0);
  const bool crops = std::ranges::count(pads, 0) != 4;
  made.push_back(
      editor.make(node, "DepthToSpace", made[0].outputs, crops ? -1 : fusion.result, {{"blocksize", stride}}));
  if (crops) {
    const auto endOf = [&](size_t axis) {
      return pads[2 + axis] > extra[axis] ? extra[axis] - pads[2 + axis] : INT64_MAX;
    };
    inputs = {made[1].outputs[0], editor.addConstant(name + "/starts", integersOf({pads[0], pads[1]})),
              editor.addConstant(name + "/ends", integersOf({endOf(0), endOf(1)})),
              editor.addConstant(name + "/axes", integersOf({2, 3}))};
    made.push_back(editor.make(node, "Slice", inputs, fusion.result, {}));
  }
  editor.replace(fusion.nodes, std::move(made));
}

/// A 1×1 convolution that narrows the image goes before the DepthToSpace that feeds it, with a group for each position.
void narrowFirst(BodyEditor& editor, size_t index) {
  const Graph& graph = editor.graph;
  const Node& spreader = *editor.at(index);
  const Node* conv = editor.onlyReaderOf(spreader.outputs[0]);
  if (conv == nullptr || !(conv->is("Conv") || conv->is("FusedConv")) || conv->site != Site::kHost ||
      fieldOf<std::string>(spreader, "mode") != "DCR" || fieldOf<int64_t>(*conv, "group") != 1 ||
      listOr(*conv, "strides", 2, 1) != Ints{1, 1} || listOr(*conv, "pads", 4, 0) != Ints(4, 0))
    return;
  std::vector<ValueId> inputs = conv->inputs;
  std::erase(inputs, -1);
  const auto isConstant = [&](ValueId input) { return static_cast<bool>(graph.values[input].constant); };
  const Shape filters = graph.values[inputs[1]].constant.shape();
  if (!std::ranges::all_of(std::span(inputs).subspan(1), isConstant) || filters[2] * filters[3] != 1 ||
      2 * filters[0] > filters[1])
    return;

  const int64_t side = fieldOf<int64_t>(spreader, "blocksize");
  Fields fields = conv->match.instance->fields();
  fields["group"] = side * side;
  fields.erase("any_layout");
  inputs[0] = spreader.inputs[0];
  for (ValueId& constant : std::span(inputs).subspan(1))
    constant = editor.addConstant(graph.values[constant].name + "/by_position",
                                  repeated(graph.values[constant].constant, side * side));
  std::vector made{editor.make(*conv, "FusedConv", inputs, -1, fields, TensorLayout::kChannelsLast)};
  if (!made[0].match.definition) return;
  made.push_back(editor.make(spreader, "DepthToSpace", made[0].outputs, conv->outputs[0], {{"blocksize", side}}));
  editor.replace({index, editor.indexOf(*conv)}, std::move(made));
}

}  // namespace

bool isTransposedByBlocks(const Graph& graph, const Node& node) {
  const Tensor& weights = graph.values[node.inputs[1]].constant;
  const ValueId bias = inputOr(node, 2);
  if (weights.shape().size() != 4 || weights.count() == 0 || (bias >= 0 && !graph.values[bias].constant)) return false;
  const Ints strides = listOr(node, "strides", 2, 1);
  const Ints pads = listOr(node, "pads", 4, 0);
  const Ints extra = listOr(node, "output_padding", 2, 0);
  return fieldOf<int64_t>(node, "group") == 1 && fieldOf<std::string>(node, "auto_pad") == "NOTSET" &&
         fieldOf<Ints>(node, "output_shape").empty() && listOr(node, "dilations", 2, 1) == Ints{1, 1} &&
         strides[0] == strides[1] && weights.shape()[2] % strides[0] == 0 && weights.shape()[3] % strides[0] == 0 &&
         extra[0] <= pads[2] && extra[1] <= pads[3];
}

void fuseConvolutions(Graph& graph, Matcher& matcher, BuildTarget& target) {
  const Machine& host = target.side(false).machine();
  if (host.isFreestanding) return;
  editEachNode(graph, matcher, [&](BodyEditor& editor, size_t index, const Node& node) {
    if (node.site != Site::kHost) return;
    if (node.is("Conv") && matcher.isTuned(node, host)) fuseConv(editor, index);
    if (node.is("ConvTranspose") && isTransposedByBlocks(graph, node)) lowerTransposed(editor, index);
  });
  editEachNode(graph, matcher, [&](BodyEditor& editor, size_t index, const Node& node) {
    if (node.site == Site::kHost && node.is("DepthToSpace")) narrowFirst(editor, index);
  });
}

}  // namespace ferrule::detail
