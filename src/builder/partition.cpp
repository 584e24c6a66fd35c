#include "builder/partition.hpp"

#include <algorithm>
#include <climits>

namespace ferrule::detail {
namespace {

struct Edge {
  int producer;
  std::string tensor;
};

std::vector<std::vector<Edge>> edgesInto(const pb::GraphProto& graph) {
  std::unordered_map<std::string, int> makers;
  std::vector<std::vector<Edge>> edges(graph.node_size());
  for (int i = 0; i < graph.node_size(); ++i) {
    for (const std::string& name : namesReadBy(graph.node(i))) {
      if (const auto maker = makers.find(name); maker != makers.end()) edges[i].push_back({maker->second, name});
    }
    for (const std::string& name : graph.node(i).output()) makers[name] = i;
  }
  return edges;
}

/// Even stages are the CPU's and odd ones the device's. Each node goes to the earliest that it can, which makes the
/// fewest; but CPU work that needs nothing of the device waits for its first reader, so that it is no stage of its own.
std::vector<int> assignStages(const std::vector<std::vector<Edge>>& edges, const std::vector<bool>& onDevice) {
  std::vector<int> stages(edges.size());
  for (size_t i = 0; i < edges.size(); ++i) {
    for (const Edge& edge : edges[i]) stages[i] = std::max(stages[i], stages[edge.producer]);
    if ((stages[i] % 2 == 1) != onDevice[i]) ++stages[i];
  }
  std::vector<int> latest(edges.size(), INT_MAX);
  for (size_t i = edges.size(); i-- > 0;) {
    if (stages[i] == 0 && latest[i] != INT_MAX) stages[i] = latest[i];
    for (const Edge& edge : edges[i]) latest[edge.producer] = std::min(latest[edge.producer], stages[i] / 2 * 2);
  }
  return stages;
}

}  // namespace

bool runsOn(const Match& match, const Machine& machine) {
  return match.definition && !match.definition->tacticsFor(machine).empty();
}

std::vector<Stage> asOnePart(const pb::GraphProto& graph) {
  Stage stage{.onDevice = true, .isDelegated = true};
  for (const pb::NodeProto& node : graph.node()) stage.nodes.push_back(&node);
  return {stage};
}

std::optional<std::vector<Stage>> partition(const pb::GraphProto& graph, const Analysis& analysis, const Machine& host,
                                            const Machine& device) {
  std::vector<bool> onDevice;
  for (const auto& node : graph.node())
    onDevice.push_back(&device != &host && runsOn(analysis.matches.at(node.name()), device));
  const auto edges = edgesInto(graph);
  const std::vector<int> stageOf = assignStages(edges, onDevice);

  std::vector<Stage> stages;
  for (int i = 0; i < graph.node_size(); ++i) {
    for (const Edge& edge : edges[i]) {
      const auto type = analysis.types.find(edge.tensor);
      const bool isTyped = type != analysis.types.end() && typeOf(type->second) != DataType::kNone;
      if (!isTyped && stageOf[edge.producer] != stageOf[i]) return std::nullopt;
    }
    stages.resize(std::max<size_t>(stages.size(), stageOf[i] + 1));
    Stage& stage = stages[stageOf[i]];
    stage.nodes.push_back(&graph.node(i));
    stage.onDevice = onDevice[i];
    stage.isDelegated |= !onDevice[i] && !runsOn(analysis.matches.at(graph.node(i).name()), host);
  }
  std::erase_if(stages, [](const Stage& stage) { return stage.nodes.empty(); });
  return stages;
}

}  // namespace ferrule::detail
