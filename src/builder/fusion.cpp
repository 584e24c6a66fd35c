#include "builder/fusion.hpp"

#include <algorithm>
#include <ranges>
#include <unordered_set>

namespace ferrule::detail {
namespace {

/// The names of the nodes that nothing needs once `last` is replaced: those of the pattern, unless another reads them,
/// and those that only computed their arguments.
std::unordered_set<std::string> freedBy(const pb::NodeProto& last, const pb::NodeProto& replacement,
                                        const GraphIndex& index) {
  std::unordered_map<std::string, int> change;
  for (const std::string& name : replacement.input()) ++change[name];
  std::unordered_set<std::string> freed{last.name()};
  for (std::vector pending{&last}; !pending.empty();) {
    const std::vector<std::string> names = namesReadBy(*pending.back());
    pending.pop_back();
    for (const std::string& name : names) {
      --change[name];
      const pb::NodeProto* maker = index.makerOf(name);
      const auto isUnread = [&](const std::string& output) { return index.readsOf(output) + change[output] == 0; };
      if (maker != nullptr && std::ranges::all_of(maker->output(), isUnread) && freed.insert(maker->name()).second)
        pending.push_back(maker);
    }
  }
  return freed;
}

}  // namespace

Fuser::Fuser(const std::vector<CreatorHandle>& operators) {
  std::set<const FerruleOperator*> seen;
  for (const CreatorHandle& creator : operators) {
    const bool isNewest = creator == newestCreator(operators, creator->nameSpace, creator->name);
    if (!isNewest || !seen.insert(creator->abi->op).second) continue;
    for (Pattern& pattern : Pattern::declaredBy(creator))
      byLastType_[pattern.last().op_type()].push_back(std::move(pattern));
  }
}

std::optional<pb::ModelProto> Fuser::fuse(const ImportedModel& model) {
  made_.clear();
  Edits edits;
  plan(model.proto.graph(), GraphIndex(model.proto.graph(), model.constants), model.proto, edits);
  if (edits.empty()) return std::nullopt;

  pb::ModelProto fused = model.proto;
  const std::function<void(pb::GraphProto&)> apply = [&](pb::GraphProto& graph) {
    google::protobuf::RepeatedPtrField<pb::NodeProto> nodes;
    graph.mutable_node()->Swap(&nodes);
    for (pb::NodeProto& node : nodes) {
      const auto edit = edits.find(node.name());
      if (edit == edits.end()) {
        forEachSubgraph(node, apply);
        graph.add_node()->Swap(&node);
      } else if (std::optional<pb::NodeProto>& replacement = edit->second) {
        importOpset(fused, replacement->domain());
        graph.add_node()->Swap(&*replacement);
      }
    }
  };
  apply(*fused.mutable_graph());
  sortAndPrune(*fused.mutable_graph());
  return fused;
}

void Fuser::plan(const pb::GraphProto& graph, const GraphIndex& index, const pb::ModelProto& model, Edits& edits) {
  // From the end, so that of two patterns that overlap, the one that reaches further wins.
  for (const pb::NodeProto& node : graph.node() | std::views::reverse) {
    if (edits.contains(node.name())) continue;
    forEachSubgraph(node, [&](const pb::GraphProto& inner) { plan(inner, GraphIndex(inner, index), model, edits); });
    const auto patterns = byLastType_.find(node.op_type());
    if (patterns == byLastType_.end()) continue;
    for (const Pattern& pattern : patterns->second) {
      auto found = refused_.contains({node.name(), &pattern}) ? std::nullopt : pattern.find(node, index, model);
      if (!found) continue;
      const auto freed = freedBy(node, found->replacement, index);
      if (!std::ranges::all_of(found->nodes, [&](const pb::NodeProto* each) { return freed.contains(each->name()); }))
        continue;
      for (const std::string& name : freed) edits[name];
      edits[node.name()] = std::move(found->replacement);
      made_.emplace_back(node.name(), &pattern);
      break;
    }
  }
}

bool Fuser::confirm(const std::function<bool(const std::string&)>& isTaken) {
  const size_t before = refused_.size();
  for (const Choice& choice : made_) {
    if (!isTaken(choice.first)) refused_.insert(choice);
  }
  return refused_.size() == before;
}

}  // namespace ferrule::detail
