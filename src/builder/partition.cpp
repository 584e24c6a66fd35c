/// All the nodes that the delegate runs are one part, so that an engine has one session and one set of its threads.
/// The operators between them are regions inside it.
#include <algorithm>
#include <climits>
#include <map>
#include <numeric>
#include <unordered_set>

#include "builder/passes.hpp"

namespace ferrule::detail {
namespace {

/// For each node, the earlier ones that it reads from.
using Edges = std::vector<std::vector<size_t>>;

constexpr int kAnyKind = -1;

Edges edgesInto(const std::vector<Node>& nodes) {
  const auto makers = makersIn(nodes);
  Edges edges(nodes.size());
  for (size_t i = 0; i < nodes.size(); ++i) {
    forEachRead(nodes[i], [&](ValueId value) {
      const auto maker = makers.find(value);
      if (maker != makers.end() && maker->second != i) edges[i].push_back(maker->second);
    });
  }
  return edges;
}

/// The stages take turns among `kinds` kinds of node. Each node goes to the earliest that it can, which makes the
/// fewest; but the nodes of the first stage wait for their first readers, so that they need be no stage of their own.
std::vector<int> assignStages(const Edges& edges, const std::vector<int>& kindOf, int kinds) {
  std::vector<int> stages(edges.size());
  for (size_t i = 0; i < edges.size(); ++i) {
    for (const size_t producer : edges[i]) stages[i] = std::max(stages[i], stages[producer]);
    while (kindOf[i] != kAnyKind && stages[i] % kinds != kindOf[i]) ++stages[i];
  }
  std::vector<int> latest(edges.size(), INT_MAX);
  for (size_t i = edges.size(); i-- > 0;) {
    if (stages[i] == 0 && latest[i] != INT_MAX) stages[i] = latest[i];
    for (const size_t producer : edges[i]) latest[producer] = std::min(latest[producer], stages[i] / kinds * kinds);
  }
  return stages;
}

/// Lists what a region or a part reads from outside, and those of its results that are among `needed`.
void findBorders(Node& group, const std::unordered_set<ValueId>& needed) {
  std::unordered_set<ValueId> known;
  for (const Node& node : group.inner) {
    forEachMade(node, [&](ValueId value) { known.insert(value); });
    std::ranges::copy_if(node.outputs, std::back_inserter(group.outputs),
                         [&](ValueId value) { return needed.contains(value); });
  }
  for (const Node& node : group.inner) {
    forEachRead(node, [&](ValueId value) {
      if (known.insert(value).second) group.inputs.push_back(value);
    });
  }
}

/// The same for each group among `nodes`, whose results `outputs` are needed afterwards.
void findBorders(std::vector<Node>& nodes, const std::vector<ValueId>& outputs) {
  std::unordered_set<ValueId> needed(outputs.begin(), outputs.end());
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (node->kind != Node::Kind::kPlain) findBorders(*node, needed);
    forEachRead(*node, [&](ValueId value) { needed.insert(value); });
  }
}

/// For each node, the first of those that it is connected with inside its stage.
std::vector<size_t> findComponents(const Edges& edges, const std::vector<int>& stages) {
  std::vector<size_t> leaders(edges.size());
  std::iota(leaders.begin(), leaders.end(), 0);
  const auto leaderOf = [&](size_t node) {
    while (leaders[node] != node) node = leaders[node] = leaders[leaders[node]];
    return node;
  };
  for (size_t i = 0; i < edges.size(); ++i) {
    for (const size_t producer : edges[i]) {
      if (stages[producer] != stages[i]) continue;
      const auto [first, second] = std::minmax({leaderOf(producer), leaderOf(i)});
      leaders[second] = first;
    }
  }
  for (size_t i = 0; i < edges.size(); ++i) leaders[i] = leaderOf(i);
  return leaders;
}

/// Makes a region of each connected set of operators on one side that can run without a delegated node between them.
void encloseGuests(std::vector<Node>& nodes, const std::vector<ValueId>& outputs) {
  std::vector<int> kinds;
  kinds.reserve(nodes.size());
  for (Node& node : nodes) {
    for (Body& body : node.bodies) encloseGuests(body.nodes, body.outputs);
    kinds.push_back(static_cast<int>(node.site));
  }
  const Edges edges = edgesInto(nodes);
  const std::vector<int> stages = assignStages(edges, kinds, 3);
  const std::vector<size_t> components = findComponents(edges, stages);
  std::map<std::pair<int, size_t>, Node> ordered;
  for (size_t i = 0; i < nodes.size(); ++i) {
    if (nodes[i].site == Site::kDelegate) {
      ordered[{stages[i], i}] = std::move(nodes[i]);
      continue;
    }
    const Node region{.name = nodes[i].name, .type = nodes[i].type, .kind = Node::Kind::kRegion, .site = nodes[i].site};
    ordered.try_emplace({stages[i], components[i]}, region).first->second.inner.push_back(std::move(nodes[i]));
  }
  nodes.clear();
  // The nodes that a pass makes of one all have its name, and the delegate refuses a name twice.
  std::unordered_set<std::string> names;
  for (auto& [position, node] : ordered) {
    while (!names.insert(node.name).second) node.name += "'";
    nodes.push_back(std::move(node));
  }
  findBorders(nodes, outputs);
}

}  // namespace

void partition(Graph& graph, Site delegateSite) {
  std::vector<Node>& nodes = graph.main.nodes;
  std::vector<int> kinds;
  kinds.reserve(nodes.size());
  for (const Node& node : nodes) {
    const int side = node.site == Site::kDevice && delegateSite != Site::kDevice ? 1 : 0;
    kinds.push_back(node.isEarly && node.site != Site::kDelegate ? kAnyKind : side);
  }
  const std::vector<int> stages = assignStages(edgesInto(nodes), kinds, 2);
  int first = INT_MAX;
  int last = -1;
  std::vector<size_t> order(nodes.size());
  for (size_t i = 0; i < nodes.size(); ++i) {
    order[i] = i;
    if (nodes[i].site != Site::kDelegate) continue;
    first = std::min(first, stages[i]);
    last = std::max(last, stages[i]);
  }
  std::ranges::stable_sort(order, {}, [&](size_t i) { return stages[i]; });

  std::vector<Node> groups{{.kind = Node::Kind::kRegion, .site = Site::kHost},
                           {.kind = Node::Kind::kPart, .site = delegateSite},
                           {.kind = Node::Kind::kRegion, .site = Site::kHost}};
  for (const size_t i : order) {
    const size_t group = stages[i] < first ? 0 : 1 + static_cast<size_t>(stages[i] > last);
    groups[group].inner.push_back(std::move(nodes[i]));
  }
  std::erase_if(groups, [](const Node& group) { return group.inner.empty(); });
  nodes = std::move(groups);
  findBorders(nodes, graph.main.outputs);
  for (Node& group : nodes) {
    if (group.kind == Node::Kind::kPart) encloseGuests(group.inner, group.outputs);
  }
}

}  // namespace ferrule::detail
