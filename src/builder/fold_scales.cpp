/// A normalization, a scale or a bias after a convolution becomes part of its weights. On the CPU the same holds after
/// a linear layer, and any other BatchNormalization becomes a product and a sum, which chain with the nodes round them.
#include <algorithm>
#include <cmath>

#include "builder/body_editor.hpp"
#include "builder/passes.hpp"

namespace ferrule::detail {
namespace {

/// `scale * x + shift` in each channel.
struct ChannelMap {
  explicit ChannelMap(size_t channels) : scales(channels, 1), shifts(channels, 0) {}

  void append(const ChannelMap& next) {
    for (size_t i = 0; i < scales.size(); ++i) {
      scales[i] *= next.scales[i];
      shifts[i] = shifts[i] * next.scales[i] + next.shifts[i];
    }
  }

  bool isFinite() const {
    const auto isOrdinary = [](double value) { return std::isfinite(static_cast<float>(value)); };
    return std::ranges::all_of(scales, isOrdinary) && std::ranges::all_of(shifts, isOrdinary);
  }

  std::vector<double> scales;
  std::vector<double> shifts;
};

std::optional<ChannelMap> mapOfNormalization(const Graph& graph, const Node& node) {
  if (!node.is("BatchNormalization") || !hasConstantStatistics(graph, node)) return std::nullopt;
  const auto statistic = [&](size_t input) { return graph.values[node.inputs[input]].constant.data<float>(); };
  ChannelMap map(graph.values[node.inputs[1]].constant.count());
  for (size_t i = 0; i < map.scales.size(); ++i) {
    map.scales[i] = statistic(1)[i] / std::sqrt(double{statistic(4)[i]} + fieldOf<float>(node, "epsilon"));
    map.shifts[i] = statistic(2)[i] - statistic(3)[i] * map.scales[i];
  }
  return map;
}

/// What the node does to `x`, which has `channels` channels along `axis`, if it is that simple.
std::optional<ChannelMap> mapOf(const Graph& graph, const Node& node, ValueId x, size_t axis, size_t channels) {
  const size_t rank = graph.values[x].dims.value().size();
  if (node.is("BatchNormalization")) {
    auto map = mapOfNormalization(graph, node);
    return map && axis == 1 && map->scales.size() == channels ? map : std::nullopt;
  }
  const bool commutes = node.is("Add") || node.is("Mul");
  if (!commutes && !((node.is("Sub") || node.is("Div")) && node.inputs[0] == x)) return std::nullopt;
  const Tensor& other = graph.values[otherInputOf(node, x)].constant;
  const Shape& shape = other.shape();
  const bool isPerChannel = other.count() == channels && shape.size() + axis >= rank &&
                            std::cmp_equal(shape[shape.size() + axis - rank], channels);
  if (!other || shape.size() > rank || (other.count() != 1 && !isPerChannel)) return std::nullopt;
  ChannelMap map(channels);
  for (size_t i = 0; i < channels; ++i) {
    const double value = other.data<float>()[i % other.count()];
    if (node.is("Add") || node.is("Sub")) map.shifts[i] = node.is("Add") ? value : -value;
    if (node.is("Mul") || node.is("Div")) map.scales[i] = node.is("Mul") ? value : 1 / value;
  }
  return map;
}

Tensor tensorOf(const std::vector<double>& values, const Shape& shape) {
  Tensor tensor = Tensor::empty(DataType::kFloat32, shape);
  std::ranges::transform(values, tensor.data<float>(), [](double value) { return static_cast<float>(value); });
  return tensor;
}

/// `filterAxis` is 0 or 1.
Tensor scaledWeights(const Tensor& weights, size_t filterAxis, const std::vector<double>& scales) {
  Tensor scaled = Tensor::empty(DataType::kFloat32, weights.shape());
  const size_t run = weights.count() / weights.shape()[0] / (filterAxis == 1 ? scales.size() : 1);
  const float* from = weights.data<float>();
  float* to = scaled.data<float>();
  for (size_t i = 0; i < weights.count() / run; ++i) {
    const auto scale = static_cast<float>(scales[i % scales.size()]);
    to = std::transform(from + i * run, from + (i + 1) * run, to, [&](float weight) { return weight * scale; });
  }
  return scaled;
}

void foldInto(BodyEditor& editor, size_t index) {
  Graph& graph = editor.graph;
  const Node& layer = *editor.at(index);
  const bool isProduct = layer.is("Gemm") || layer.is("MatMul");
  const size_t filterAxis = layer.is("Conv") || (layer.is("Gemm") && fieldOf<int64_t>(layer, "transB") != 0) ? 0 : 1;
  const size_t channelAxis = isProduct ? graph.values[layer.outputs[0]].dims.value().size() - 1 : 1;
  const Tensor weights = graph.values[layer.inputs[1]].constant;
  const ValueId bias = inputOr(layer, 2);
  if (weights.count() == 0 || (layer.is("ConvTranspose") && fieldOf<int64_t>(layer, "group") != 1)) return;
  const size_t filters = weights.shape()[filterAxis];
  if (bias >= 0 && graph.values[bias].constant.count() != filters) return;

  ChannelMap map(filters);
  if (bias >= 0) std::copy_n(graph.values[bias].constant.data<float>(), filters, map.shifts.begin());
  std::vector<size_t> group{index};
  ValueId result = layer.outputs[0];
  while (const Node* next = editor.onlyReaderOf(result)) {
    const std::optional<ChannelMap> more = mapOf(graph, *next, result, channelAxis, filters);
    if (!more || !more->isFinite()) break;
    map.append(*more);
    group.push_back(editor.indexOf(*next));
    result = next->outputs[0];
  }
  if (group.size() == 1 || !map.isFinite()) return;

  const std::string& name = graph.values[result].name;
  std::vector<ValueId> inputs{layer.inputs[0], layer.inputs[1],
                              editor.addConstant(name + "/bias", tensorOf(map.shifts, {weights.shape()[filterAxis]}))};
  if (std::ranges::any_of(map.scales, [](double scale) { return scale != 1; }))
    inputs[1] = editor.addConstant(name + "/weights", scaledWeights(weights, filterAxis, map.scales));
  const Fields fields = isProduct ? fieldsOfLinearLayer(layer) : layer.match.instance->fields();
  editor.replace(group, {editor.make(layer, isProduct ? "FusedGemm" : layer.type, inputs, result, fields)});
}

void spellOut(BodyEditor& editor, size_t index) {
  const Node& node = *editor.at(index);
  const std::optional<ChannelMap> map = mapOfNormalization(editor.graph, node);
  const size_t rank = editor.graph.values[node.outputs[0]].dims->size();
  if (!map || rank < 2) return;
  std::vector<int64_t> dims(rank - 1, 1);
  dims[0] = std::ssize(map->scales);
  const std::string& name = editor.graph.values[node.outputs[0]].name;
  Node product = editor.make(
      node, "Mul", {node.inputs[0], editor.addConstant(name + "/scales", tensorOf(map->scales, Shape(dims)))}, -1, {});
  if (!product.match.definition) return;
  Node sum = editor.make(node, "Add",
                         {product.outputs[0], editor.addConstant(name + "/shifts", tensorOf(map->shifts, Shape(dims)))},
                         node.outputs[0], {});
  editor.replace({index}, {std::move(product), std::move(sum)});
}

}  // namespace

bool hasConstantStatistics(const Graph& graph, const Node& node) {
  const auto isVector = [&](ValueId input) {
    const Tensor& constant = graph.values[input].constant;
    return constant && constant.shape() == graph.values[node.inputs[1]].constant.shape();
  };
  return std::ranges::all_of(std::span(node.inputs).subspan(1), isVector);
}

void foldScales(Graph& graph, Matcher& matcher, BuildTarget& target) {
  editEachNode(graph, matcher, [&](BodyEditor& editor, size_t index, const Node& node) {
    const bool isLinear = node.site == Site::kHost && isLinearLayer(node, target.side(false).machine());
    if (isLinear || node.is("Conv") || node.is("ConvTranspose")) foldInto(editor, index);
    if (node.is("BatchNormalization") && node.site == Site::kHost && !target.isFreestanding()) spellOut(editor, index);
  });
}

}  // namespace ferrule::detail
