/// On the CPU, a product with constant weights takes the activation and the residual sum after it as its epilogue.
#include <algorithm>

#include "builder/epilogue.hpp"
#include "builder/passes.hpp"

namespace ferrule::detail {
namespace {

/// A product would be computed again for each row that it is broadcast to.
bool suitsAsResidual(const Graph& graph, ValueId product, ValueId other) {
  const std::vector<int64_t> own = graph.dimsOf(product).value();
  const std::vector<int64_t> added = graph.dimsOf(other).value_or(std::vector<int64_t>());
  const auto isNoLarger = [](int64_t size, int64_t ownSize) { return size == 1 || ownSize != 1; };
  return !added.empty() && added.size() <= own.size() && added.back() == own.back() &&
         std::equal(added.rbegin(), added.rend(), own.rbegin(), isNoLarger);
}

void fuse(BodyEditor& editor, size_t index) {
  const Graph& graph = editor.graph;
  const Node& product = *editor.at(index);
  const int64_t filters = graph.dimsOf(product.outputs[0]).value().back();
  Fusion fusion{{index}, product.outputs[0], fieldsOfLinearLayer(product)};
  const auto suits = [&](ValueId other) { return suitsAsResidual(graph, product.outputs[0], other); };
  // A Gemm's rows get their shape back before the activation.
  const Node* reshape = editor.onlyReaderOf(fusion.result);
  if (reshape != nullptr && reshape->is("Reshape")) {
    fusion.result = reshape->outputs[0];
    fusion.takeActivation(editor, filters);
  } else {
    reshape = nullptr;
    fusion.takeResidual(editor, "before", suits);
    fusion.takeActivation(editor, filters);
    fusion.takeResidual(editor, "last", suits);
  }
  if (fusion.nodes.size() == 1) return;
  const std::vector inputs{product.inputs[0], product.inputs[1], inputOr(product, 2), fusion.residual};
  std::vector made{editor.make(product, "FusedGemm", inputs, reshape != nullptr ? -1 : fusion.result, fusion.fields)};
  if (reshape != nullptr && made[0].match.definition) {
    fusion.nodes.push_back(editor.indexOf(*reshape));
    made.push_back(editor.make(*reshape, "Reshape", {made[0].outputs[0], reshape->inputs[1]}, fusion.result,
                               reshape->match.instance->fields()));
  }
  editor.replace(fusion.nodes, std::move(made));
}

}  // namespace

bool isLinearLayer(const Node& node, const Machine& host) {
  const bool isProduct = node.is("MatMul") || node.is("FusedGemm") || node.is("Gemm");
  if (!isProduct || !node.match.definition || host.isFreestanding) return false;
  const auto isPacked = [](const format::TacticT& tactic) { return tactic.name == "packed"; };
  return std::ranges::any_of(node.match.plan().tactics, isPacked) &&
         !(node.is("Gemm") && fieldOf<int64_t>(node, "transA") != 0);
}

Fields fieldsOfLinearLayer(const Node& node) {
  return {{"transB", node.is("MatMul") ? 0 : fieldOf<int64_t>(node, "transB")}};
}

void fuseProducts(Graph& graph, Matcher& matcher, BuildTarget& target) {
  editEachNode(graph, matcher, [&](BodyEditor& editor, size_t index, const Node& node) {
    if (node.site == Site::kHost && isLinearLayer(node, target.side(false).machine())) fuse(editor, index);
  });
}

}  // namespace ferrule::detail
