/// A feature pyramid enlarges a small image, joins it with a large one, and mixes their channels with 1×1 convolutions.
/// On the CPU, the small image's share of those is computed before it is enlarged, and added as their residual.
#include <algorithm>
#include <array>

#include "builder/body_editor.hpp"
#include "builder/passes.hpp"

namespace ferrule::detail {
namespace {

using Ints = std::vector<int64_t>;

bool mixesChannels(const Graph& graph, const Node* node, ValueId input) {
  if (node == nullptr || !node->is("FusedConv") || node->inputs[0] != input || inputOr(*node, 3) >= 0) return false;
  const Shape& filters = graph.values[node->inputs[1]].constant.shape();
  return filters[2] * filters[3] == 1 && fieldOf<int64_t>(*node, "group") == 1 &&
         listOr(*node, "strides", 2, 1) == Ints{1, 1} && listOr(*node, "pads", 4, 0) == Ints(4, 0);
}

ValueId addChannels(BodyEditor& editor, ValueId weights, int64_t first, int64_t count) {
  const Value& all = editor.graph.values[weights];
  const Shape& shape = all.constant.shape();
  const Tensor some = Tensor::empty(DataType::kFloat32, {shape[0], count, 1, 1});
  for (int64_t filter = 0; filter < shape[0]; ++filter)
    std::copy_n(all.constant.data<float>() + filter * shape[1] + first, count, some.data<float>() + filter * count);
  return editor.addConstant(all.name + "/some_channels", some);
}

/// The Concat and the Resize are left for pruning.
void splitConv(BodyEditor& editor, size_t index, const Node& concat, const Node& resize) {
  Graph& graph = editor.graph;
  const Node& conv = *editor.at(index);
  const ValueId large = otherInputOf(concat, resize.outputs[0]);
  const int64_t own = graph.dimsOf(resize.inputs[0]).value()[1];
  const int64_t others = graph.values[conv.inputs[1]].constant.shape()[1] - own;
  const bool isFirst = concat.inputs[0] != large;
  const auto factor = static_cast<float>(repeatsOf(graph, resize));
  const std::array scales{1.0F, 1.0F, factor, factor};
  const ValueId scaling = editor.addConstant(conv.name + "/scales", Tensor(scales.data(), {4}).copyTo("cpu://"));

  const std::vector early{resize.inputs[0], addChannels(editor, conv.inputs[1], isFirst ? 0 : others, own)};
  std::vector made{editor.make(conv, "FusedConv", early, -1, {}, TensorLayout::kChannelsLast)};
  if (!made[0].match.definition) return;
  made.push_back(editor.make(resize, "Resize", {made[0].outputs[0], -1, scaling}, -1, {}));
  if (!made[1].match.definition) return;
  Fields fields = conv.match.instance->fields();
  fields["residual"] = std::string("before");
  const std::vector late{large, addChannels(editor, conv.inputs[1], isFirst ? own : 0, others), conv.inputs[2],
                         made[1].outputs[0]};
  made.push_back(editor.make(conv, "FusedConv", late, conv.outputs[0], fields, TensorLayout::kChannelsLast));
  editor.replace({index}, std::move(made));
}

void convolveFirst(BodyEditor& editor, const Node& resize) {
  const Graph& graph = editor.graph;
  const Node* concat = editor.onlyReaderOf(resize.outputs[0]);
  if (concat == nullptr || !concat->is("Concat") || concat->inputs.size() != 2 ||
      concat->inputs[0] == concat->inputs[1] || (fieldOf<int64_t>(*concat, "axis") + 4) % 4 != 1)
    return;
  const int64_t own = graph.dimsOf(resize.inputs[0]).value()[1];
  const int64_t all = graph.dimsOf(concat->outputs[0]).value()[1];
  const std::vector<size_t>& readers = editor.readersOf(concat->outputs[0]);
  int64_t filters = 0;
  for (const size_t reader : readers) {
    if (!mixesChannels(graph, editor.at(reader), concat->outputs[0])) return;
    filters += graph.values[editor.at(reader)->inputs[1]].constant.shape()[0];
  }
  // No more is enlarged than before, and what remains is worth a convolution of its own.
  constexpr int64_t kLeastChannels = 16;
  if (filters > own || std::min(own, all - own) < kLeastChannels) return;
  for (const size_t reader : readers) splitConv(editor, reader, *concat, resize);
}

}  // namespace

int64_t repeatsOf(const Graph& graph, const Node& node) {
  if (!(node.is("Resize") || node.is("Upsample")) || node.site != Site::kHost || !isDenseFloat(graph, node) ||
      node.inputs.size() < 2 || fieldOf<std::string>(node, "mode") != "nearest" ||
      graph.values[node.outputs[0]].dims.value().size() != 4)
    return 0;
  const bool hasModes = node.match.instance->fields().contains("nearest_mode");
  if (hasModes) {
    const auto& mapping = fieldOf<std::string>(node, "coordinate_transformation_mode");
    const auto& rounding = fieldOf<std::string>(node, "nearest_mode");
    const bool repeats = mapping == "asymmetric" ? rounding == "floor"
                                                 : (mapping == "half_pixel" || mapping == "pytorch_half_pixel") &&
                                                       rounding.starts_with("round");
    if (!repeats || !fieldOf<std::vector<int64_t>>(node, "axes").empty() ||
        fieldOf<std::string>(node, "keep_aspect_ratio_policy") != "stretch")
      return 0;
  }
  const bool hasSizes = inputOr(node, 3) >= 0 && graph.countOf(node.inputs[3], Case::kAny) != 0;
  // With a power of two, no rounding of floats can pick another pixel.
  for (const int64_t factor : {2, 4, 8}) {
    if (hasSizes) {
      std::vector<int64_t> dims = graph.dimsOf(node.inputs[0]).value();
      dims = {dims[0], dims[1], dims[2] * factor, dims[3] * factor};
      if (std::ranges::min(dims) >= 0 && dims == graph.dimsOf(node.outputs[0])) return factor;
    } else if (const Tensor& scales = graph.values[node.inputs[hasModes ? 2 : 1]].constant) {
      const std::array wanted{1.0F, 1.0F, static_cast<float>(factor), static_cast<float>(factor)};
      if (std::ranges::equal(std::span(scales.data<float>(), scales.count()), wanted)) return factor;
    }
  }
  return 0;
}

void convolveBeforeUpsampling(Graph& graph, Matcher& matcher) {
  editEachNode(graph, matcher, [](BodyEditor& editor, size_t /*index*/, const Node& node) {
    if (repeatsOf(editor.graph, node) != 0) convolveFirst(editor, node);
  });
}

}  // namespace ferrule::detail
