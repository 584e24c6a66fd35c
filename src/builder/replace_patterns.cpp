/// A replacement must give what its nodes give at every shape. Where the facts do not show that its shape is theirs and
/// that it takes their inputs, it keeps them, and they run whenever it does not fit.
#include <algorithm>
#include <set>

#include "builder/passes.hpp"
#include "builder/pattern.hpp"

namespace ferrule::detail {
namespace {

/// Of a pattern's nodes and the arithmetic on their shapes together.
constexpr size_t kMostNodes = 1024;

using Patterns = std::unordered_map<std::string, std::vector<Pattern>>;

/// By the type of their last node.
Patterns patternsOf(const std::vector<CreatorHandle>& operators) {
  Patterns patterns;
  std::set<const FerruleOperator*> seen;
  for (const CreatorHandle& creator : operators) {
    const bool isNewest = creator == newestCreator(operators, creator->nameSpace, creator->name);
    if (!isNewest || !seen.insert(creator->abi->op).second) continue;
    for (Pattern& pattern : Pattern::declaredBy(creator))
      patterns[pattern.last().op_type()].push_back(std::move(pattern));
  }
  return patterns;
}

class Replacer {
 public:
  Replacer(Graph& graph, Body& body, Matcher& matcher, BuildTarget& target)
      : graph_(graph),
        nodes_(body.nodes),
        index_{graph, body.nodes},
        matcher_(matcher),
        target_(target),
        isGone_(nodes_.size()) {
    for (size_t i = 0; i < nodes_.size(); ++i)
      forEachRead(nodes_[i], [&](ValueId value) { readers_[value].push_back(i); });
    for (const ValueId output : body.outputs) readers_[output].push_back(nodes_.size());
  }

  void replace(const Patterns& patterns) {
    // From the end, so that of two patterns that overlap, the one that reaches further wins.
    for (size_t last = nodes_.size(); last-- > 0;) {
      const auto candidates = patterns.find(nodes_[last].type);
      if (isGone_[last] || candidates == patterns.end()) continue;
      for (const Pattern& pattern : candidates->second) {
        const std::optional<Occurrence> found = pattern.find(nodes_[last], index_);
        if (found && replace(last, pattern, *found)) break;
      }
    }
    std::vector<Node> kept;
    for (size_t i = 0; i < nodes_.size(); ++i) {
      if (!isGone_[i]) kept.push_back(std::move(nodes_[i]));
    }
    nodes_ = std::move(kept);
  }

 private:
  using Group = std::set<size_t>;

  bool replace(size_t last, const Pattern& pattern, const Occurrence& found) {
    // What only a folded node read may be gone.
    const auto isThere = [&](ValueId input) {
      return input < 0 || graph_.values[input].constant || readers_.contains(input);
    };
    if (!std::ranges::all_of(found.inputs, isThere) || std::ranges::count(found.nodes, last) == 0) return false;
    const Creator& creator = *pattern.creator();
    Node node{nodes_[last].name, creator.nameSpace, creator.name, found.inputs, nodes_[last].outputs};
    matcher_.match(graph_, node, pattern.creator(), found.fields);
    const std::optional<Group> group = groupOf(found, last);
    if (!group || !isTaken(node) || readsInside(node, *group, false)) return false;
    const std::optional<bool> fits = fitsAtEveryShape(node);
    if (fits == false) return false;
    const bool isGuarded = !fits || readsInside(node, *group, true);
    if (isGuarded && !canGuard(node, *group)) return false;

    for (const size_t index : *group) {
      isGone_[index] = index != last;
      if (isGuarded) node.inner.push_back(std::move(nodes_[index]));
    }
    nodes_[last] = std::move(node);
    return true;
  }

  bool isTaken(const Node& node) const {
    const Match& match = node.match;
    return match.runsOn(target_.main().machine()) && match.assumedInput < 0 && match.plan().outputs.size() == 1 &&
           match.plan().outputs[0].type == graph_.values[node.outputs[0]].element;
  }

  /// The pattern's nodes, with the arithmetic on their shapes. Absent if anything else needs one of their results.
  std::optional<Group> groupOf(const Occurrence& found, size_t last) {
    Group group(found.nodes.begin(), found.nodes.end());
    for (std::vector<size_t> pending = found.nodes; !pending.empty();) {
      const size_t index = pending.back();
      pending.pop_back();
      if (isGone_[index] || group.size() > kMostNodes) return std::nullopt;
      if (index == last) continue;
      for (const ValueId output : nodes_[index].outputs) {
        for (const size_t reader : readers_[output]) {
          if (group.contains(reader)) continue;
          if (reader > last || !nodes_[reader].isEarly) return std::nullopt;
          group.insert(reader);
          pending.push_back(reader);
        }
      }
    }
    return group;
  }

  const Node* makerIn(const Group& group, ValueId value) const {
    const auto maker = index_.makers.find(value);
    return maker != index_.makers.end() && group.contains(maker->second) ? &nodes_[maker->second] : nullptr;
  }

  /// Whether the node reads a result of one of the group's early nodes, or of one of the others.
  bool readsInside(const Node& node, const Group& group, bool ofEarly) const {
    return std::ranges::any_of(node.inputs, [&](ValueId input) {
      const Node* maker = makerIn(group, input);
      return maker != nullptr && maker->isEarly == ofEarly;
    });
  }

  /// Absent where that depends on the shape.
  std::optional<bool> fitsAtEveryShape(const Node& node) const {
    const auto& wanted = graph_.values[node.outputs[0]].dims;
    if (node.match.isRankGuessed || !wanted) return std::nullopt;
    const Plan& plan = node.match.plan();
    if (plan.outputs[0].dims.size() != wanted->size()) return false;
    Sizes& sizes = *graph_.sizes;
    std::vector<int32_t> formulas = plan.outputs[0].dims;
    for (const format::RequirementT& requirement : plan.requirements) formulas.push_back(requirement.condition);
    std::vector<Size> conditions =
        sizes.substitute(plan, formulas, [&](const Formula& leaf) { return graph_.sizeFor(node, leaf); });
    for (size_t axis = 0; axis < wanted->size(); ++axis)
      conditions[axis] = sizes.apply(FERRULE_EXPR_EQUAL, conditions[axis], (*wanted)[axis]);
    if (std::ranges::any_of(conditions, [&](Size each) { return sizes.valueOf(each) == 0; })) return false;
    const auto holds = [&](Size each) { return sizes.valueOf(each).has_value() || sizes.leastOf(each) > 0; };
    return std::ranges::all_of(conditions, holds) ? std::optional(true) : std::nullopt;
  }

  /// Whether all of it can be in one region, whose shapes are known before it runs.
  bool canGuard(const Node& node, const Group& group) const {
    const auto canRun = [&](const Node& each) {
      if (!each.match.runsOn(target_.side(target_.hasDevice() && !each.isEarly).machine())) return false;
      for (size_t i = 0; i < each.inputs.size(); ++i) {
        const format::PlanInputT& declared = each.match.plan().inputs[i];
        const Node* maker = makerIn(group, each.inputs[i]);
        if (maker == nullptr || declared.shape_only) continue;
        const bool isHostValue = each.isEarly || declared.scalar_type != 0;
        if (isHostValue ? !maker->isEarly : maker->isEarly && target_.hasDevice()) return false;
      }
      return each.match.plan().sizes.empty();
    };
    const Node& last = nodes_[*group.rbegin()];
    return canRun(node) && std::ranges::all_of(group, [&](size_t index) { return canRun(nodes_[index]); }) &&
           !last.isEarly && last.match.plan().outputs.size() == 1;
  }

  Graph& graph_;
  std::vector<Node>& nodes_;
  IndexedBody index_;
  Matcher& matcher_;
  BuildTarget& target_;
  std::unordered_map<ValueId, std::vector<size_t>> readers_;  ///< One past the last node stands for an output.
  std::vector<bool> isGone_;
};

}  // namespace

void replacePatterns(Graph& graph, Matcher& matcher, BuildTarget& target) {
  const Patterns patterns = patternsOf(matcher.operators());
  forEachBody(graph.main, [&](Body& body) { Replacer(graph, body, matcher, target).replace(patterns); });
}

}  // namespace ferrule::detail
