#include "builder/merit.hpp"

#include <algorithm>
#include <cmath>
#include <unordered_set>

#include "builder/body_editor.hpp"
#include "builder/passes.hpp"

namespace ferrule::detail {
namespace {

/// A portable kernel takes as long for an element as a tuned one for this many multiply-adds.
constexpr double kProductsPerElement = 1000;
/// Nodes that have only such a kernel may take this share of the time, so that no border cuts through a region.
constexpr double kNegligible = 0.01;

/// Whether it moves no element, or only a few.
bool costsNothing(const Node& node) {
  return node.isEarly || node.is("Reshape") || node.is("Flatten") || node.is("Squeeze") || node.is("Unsqueeze") ||
         node.is("Identity") || node.is("Dropout");
}

bool isMatrixProduct(const Node& node) {
  return node.is("MatMul") || node.is("Gemm");
}

bool multiplies(const Node& node) {
  return isMatrixProduct(node) || node.is("Conv") || node.is("ConvTranspose") || node.is("Attention");
}

/// The delegate fuses these with the nodes round them.
bool isDelegatesLayer(const Node& node) {
  return isMatrixProduct(node) || node.is("MatMulInteger") || node.is("QLinearMatMul") || isRuntimesOwn(node);
}

std::optional<double> likelyCountOf(const Graph& graph, ValueId value) {
  const std::optional<int64_t> count = value >= 0 ? graph.countOf(value, Case::kGuessed) : 0;
  return count ? std::optional(static_cast<double>(*count)) : std::nullopt;
}

/// About how many multiply-adds a layer with weights has, or 0 if that is not known.
double productsOf(const Graph& graph, const Node& layer) {
  const std::vector<int64_t> dims = graph.dimsOf(layer.outputs[0], Case::kGuessed).value_or(std::vector<int64_t>());
  if (layer.is("Attention") || dims.size() < 2) return 0;
  const auto filters = static_cast<double>(std::max<int64_t>(isMatrixProduct(layer) ? dims.back() : dims[1], 1));
  return likelyCountOf(graph, layer.outputs[0]).value_or(0) / filters *
         likelyCountOf(graph, layer.inputs[1]).value_or(0);
}

/// In the same unit, of a node's portable kernel. Infinite if that is not known.
double portableCostOf(const Graph& graph, const Node& node) {
  double elements = 0;
  for (const auto* values : {&node.inputs, &node.outputs}) {
    for (const ValueId value : *values) elements = std::max(elements, likelyCountOf(graph, value).value_or(INFINITY));
  }
  return elements * kProductsPerElement;
}

class Judge {
 public:
  Judge(const Graph& graph, Matcher& matcher, const Contest& contest)
      : graph_(graph), matcher_(matcher), contest_(contest) {}

  /// The nodes must come in their order.
  Merit meritOf(const Node& node) {
    const auto isWeight = [&](ValueId input) {
      return input < 0 || graph_.values[input].isInitializer() || computedWeights_.contains(input);
    };
    if (node.is("DequantizeLinear") || (node.bodies.empty() && std::ranges::all_of(node.inputs, isWeight)))
      computedWeights_.insert(node.outputs.begin(), node.outputs.end());

    const Match& match = node.match;
    if (!match.runsOn(contest_.main) && !match.runsOn(contest_.host)) return Merit::kSlower;
    if (!match.isDense || !contest_.hasDelegate || node.misleadsOnnx) return Merit::kLevel;
    if (match.isRankGuessed) return Merit::kSlower;
    if (costsNothing(node)) return Merit::kLevel;
    if (!contest_.isOpen) return Merit::kSlower;
    if (node.is("ConvTranspose")) return isTransposedByBlocks(graph_, node) ? Merit::kFaster : Merit::kSlower;
    if (node.is("BatchNormalization")) return hasConstantStatistics(graph_, node) ? Merit::kLevel : Merit::kSlower;
    if (!matcher_.isTuned(node, contest_.host)) return Merit::kSlower;
    // The delegate would pack those once, or multiply them as integers.
    if (isMatrixProduct(node) && computedWeights_.contains(node.inputs[1])) return Merit::kSlower;
    const bool isFaster = node.is("Conv") || node.is("Attention") || isLinearLayer(node, contest_.host);
    return isFaster ? Merit::kFaster : Merit::kLevel;
  }

  /// Makes the cheapest of the nodes that have only a portable kernel level.
  void spareBorders(const std::vector<Node>& nodes, std::vector<Merit>& merits) const {
    double allowance = 0;
    std::vector<std::pair<double, size_t>> costs;
    for (size_t i = 0; i < nodes.size(); ++i) {
      const Node& node = nodes[i];
      if (merits[i] == Merit::kFaster) allowance += kNegligible * productsOf(graph_, node);
      if (merits[i] == Merit::kSlower && node.match.runsOn(contest_.host) && !node.match.isRankGuessed &&
          !multiplies(node))
        costs.emplace_back(portableCostOf(graph_, node), i);
    }
    std::ranges::sort(costs);
    for (const auto& [cost, index] : costs) {
      allowance -= cost;
      if (allowance > 0) merits[index] = Merit::kLevel;
    }
  }

 private:
  const Graph& graph_;
  Matcher& matcher_;
  const Contest& contest_;
  std::unordered_set<ValueId> computedWeights_;  ///< From constants alone, or from integers.
};

}  // namespace

std::vector<Merit> compareWithDelegate(const Graph& graph, const std::vector<Node>& nodes, Matcher& matcher,
                                       const Contest& contest) {
  Judge judge(graph, matcher, contest);
  std::vector<Merit> merits;
  merits.reserve(nodes.size());
  for (const Node& node : nodes) merits.push_back(judge.meritOf(node));
  judge.spareBorders(nodes, merits);
  return merits;
}

/// Where the delegate keeps a transformer's layers, only convolutions and nodes on images count: a region would break
/// its fusions for the others.
std::vector<bool> findGainingNodes(const Graph& graph, const std::vector<Node>& nodes,
                                   const std::vector<Merit>& merits) {
  bool takesOnlyImages = false;
  for (size_t i = 0; i < nodes.size(); ++i)
    takesOnlyImages |= merits[i] == Merit::kSlower && isDelegatesLayer(nodes[i]);
  const auto connects = [&](ValueId value) {
    return !takesOnlyImages || (graph.values[value].dims && graph.values[value].dims->size() == 4);
  };
  const auto makers = makersIn(nodes);
  std::vector<std::vector<size_t>> neighbours(nodes.size());
  std::vector<size_t> pending;
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (merits[i] == Merit::kFaster && !(takesOnlyImages && isMatrixProduct(nodes[i]))) pending.push_back(i);
    for (const ValueId input : nodes[i].inputs) {
      const auto maker = makers.find(input);
      if (maker == makers.end() || !connects(input) || merits[i] == Merit::kSlower ||
          merits[maker->second] == Merit::kSlower)
        continue;
      neighbours[i].push_back(maker->second);
      neighbours[maker->second].push_back(i);
    }
  }
  std::vector<bool> gains(nodes.size());
  while (!pending.empty()) {
    const size_t node = pending.back();
    pending.pop_back();
    if (gains[node]) continue;
    gains[node] = true;
    pending.insert(pending.end(), neighbours[node].begin(), neighbours[node].end());
  }
  return gains;
}

}  // namespace ferrule::detail
