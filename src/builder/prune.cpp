#include <onnx/defs/schema.h>

#include <algorithm>
#include <queue>

#include "builder/passes.hpp"
#include "core/fail.hpp"

namespace ferrule::detail {
namespace {

/// For each node, the nodes that it reads from; then, as one more entry, those that the outputs read from.
std::vector<std::vector<size_t>> findProducers(const Body& body) {
  const auto makers = makersIn(body.nodes);
  std::vector<std::vector<size_t>> producers(body.nodes.size() + 1);
  const auto link = [&](size_t reader, ValueId value) {
    if (const auto maker = makers.find(value); maker != makers.end()) producers[reader].push_back(maker->second);
  };
  for (size_t i = 0; i < body.nodes.size(); ++i) forEachRead(body.nodes[i], [&](ValueId value) { link(i, value); });
  for (const ValueId output : body.outputs) link(body.nodes.size(), output);
  return producers;
}

void sortNeededNodes(Body& body) {
  const auto producers = findProducers(body);
  const size_t outputs = body.nodes.size();
  std::vector<std::vector<size_t>> readers(producers.size());
  std::vector<size_t> waiting(producers.size());
  std::priority_queue<size_t, std::vector<size_t>, std::greater<>> ready;
  for (std::vector<size_t> needed{outputs}; !needed.empty();) {
    const size_t node = needed.back();
    needed.pop_back();
    waiting[node] = producers[node].size();
    if (waiting[node] == 0) ready.push(node);
    for (const size_t producer : producers[node]) {
      if (readers[producer].empty()) needed.push_back(producer);
      readers[producer].push_back(node);
    }
  }
  std::vector<Node> sorted;
  while (!ready.empty() && ready.top() != outputs) {
    const size_t node = ready.top();
    ready.pop();
    sorted.push_back(std::move(body.nodes[node]));
    for (const size_t reader : readers[node]) {
      if (--waiting[reader] == 0) ready.push(reader);
    }
  }
  if (ready.empty()) fail(ErrorCode::kInvalidModel, "its nodes form a cycle");
  body.nodes = std::move(sorted);
}

void dropOptionalOutputs(Node& node, const std::vector<bool>& isRead) {
  // How many outputs a BatchNormalization lists says whether it trains.
  if (node.schema == nullptr || node.match.definition || node.is("BatchNormalization")) return;
  const auto& declared = node.schema->outputs();
  while (node.outputs.size() > 1 && node.outputs.size() <= declared.size() &&
         declared[node.outputs.size() - 1].GetOption() == pb::OpSchema::Optional &&
         (node.outputs.back() < 0 || !isRead[node.outputs.back()])) {
    node.outputs.pop_back();
  }
}

}  // namespace

void sortAndPrune(Graph& graph) {
  forEachBody(graph.main, sortNeededNodes);
  std::vector<bool> isRead(graph.values.size());
  for (const Node& node : graph.main.nodes) forEachRead(node, [&](ValueId value) { isRead[value] = true; });
  for (const ValueId output : graph.main.outputs) isRead[output] = true;
  forEachNode(graph.main.nodes, [&](Node& node) { dropOptionalOutputs(node, isRead); });
  for (size_t value = 0; value < isRead.size(); ++value) {
    if (!isRead[value] && !graph.values[value].isShortConstant()) graph.values[value].constant = {};
  }
}

}  // namespace ferrule::detail
