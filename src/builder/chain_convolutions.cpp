/// On the CPU, convolutions become one ConvChain where the tensors between them would leave the cache.
#include <fmt/format.h>

#include <algorithm>

#include "builder/body_editor.hpp"
#include "builder/passes.hpp"

namespace ferrule::detail {
namespace {

/// A ConvChain's limit.
constexpr size_t kMostLayers = 6;
/// Each window after the first layer has threads compute the rows between their shares twice.
constexpr int kMostWindows = 2;
/// Of a tensor that is worth it, for each image; and of all the weights, which must stay in the cache.
constexpr int64_t kLeastElements = 100'000;
constexpr size_t kMostWeights = 50'000;

const Shape& filtersOf(const Graph& graph, const Node& conv) {
  return graph.values[conv.inputs[1]].constant.shape();
}

/// A convolution that has a choice of tactics can take Winograd's, which gains more.
bool isLayer(const Graph& graph, const Node* node, Matcher& matcher, const Machine& host) {
  if (node == nullptr || node->site != Site::kHost || !isDenseFloat(graph, *node)) return false;
  if (!(node->is("Conv") || node->is("FusedConv")) || filtersOf(graph, *node).size() != 4 ||
      !matcher.isTuned(*node, host))
    return false;
  Node trial{.match = node->match};
  matcher.redefine(trial, TensorLayout::kChannelsLast);
  return std::ranges::count_if(trial.match.plan().tactics, &format::TacticT::native) == 1;
}

void makeChain(BodyEditor& editor, const std::vector<size_t>& layers) {
  const Node& first = *editor.at(layers[0]);
  const Node& last = *editor.at(layers.back());
  std::vector<ValueId> inputs{first.inputs[0], inputOr(last, 3)};
  Fields fields{{"length", int64_t{std::ssize(layers)}}};
  for (size_t i = 0; i < layers.size(); ++i) {
    const Node& layer = *editor.at(layers[i]);
    inputs.insert(inputs.end(), {layer.inputs[1], inputOr(layer, 2)});
    for (const auto& [name, value] : layer.match.instance->fields()) fields[fmt::format("{}.{}", i, name)] = value;
  }
  Node chain = editor.make(last, "ConvChain", inputs, last.outputs[0], fields, TensorLayout::kChannelsLast);
  for (size_t i = layers.size() - 1; i-- > 0;) chain.name = editor.at(layers[i])->name + " + " + chain.name;
  editor.replace(layers, {std::move(chain)});
}

std::vector<size_t> layersFrom(BodyEditor& editor, size_t first, Matcher& matcher, const Machine& host) {
  const Graph& graph = editor.graph;
  std::vector<size_t> layers{first};
  size_t weights = graph.values[editor.at(first)->inputs[1]].constant.count();
  for (int windows = 0; layers.size() < kMostLayers;) {
    const Node& last = *editor.at(layers.back());
    const ValueId result = last.outputs[0];
    const std::vector<size_t>& readers = editor.readersOf(result);
    const std::vector<int64_t> dims = graph.dimsOf(result, Case::kGuessed).value();
    if (inputOr(last, 3) >= 0 || readers.size() != 1 || dims[1] * dims[2] * dims[3] < kLeastElements) break;
    const Node* next = editor.at(readers[0]);
    if (!isLayer(graph, next, matcher, host) || next->inputs[0] != result || inputOr(*next, 3) == result) break;
    weights += graph.values[next->inputs[1]].constant.count();
    windows += filtersOf(graph, *next)[2] > 1 ? 1 : 0;
    if (weights > kMostWeights || windows > kMostWindows) break;
    layers.push_back(readers[0]);
  }
  return layers;
}

}  // namespace

void chainConvolutions(Graph& graph, Matcher& matcher, BuildTarget& target) {
  const Machine& host = target.side(false).machine();
  if (host.isFreestanding) return;
  editEachNode(graph, matcher, [&](BodyEditor& editor, size_t index, const Node& node) {
    if (!isLayer(graph, &node, matcher, host)) return;
    if (const std::vector<size_t> layers = layersFrom(editor, index, matcher, host); layers.size() > 1)
      makeChain(editor, layers);
  });
}

}  // namespace ferrule::detail
