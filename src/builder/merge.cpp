/// The passes that let one value stand for another.
#include <fmt/ranges.h>

#include <algorithm>
#include <numeric>
#include <ranges>

#include "builder/passes.hpp"

namespace ferrule::detail {
namespace {

/// Which value stands for each. The inputs and outputs of a body keep their names, so nothing stands for them.
class Substitution {
 public:
  explicit Substitution(Graph& graph) : graph_(graph), targets_(graph.values.size()), isPort_(graph.values.size()) {
    std::iota(targets_.begin(), targets_.end(), 0);
    forEachBody(graph.main, [&](const Body& body) {
      for (const auto* ports : {&body.inputs, &body.outputs}) {
        for (const ValueId port : *ports) isPort_[port] = true;
      }
    });
  }

  bool isPort(ValueId value) const { return isPort_[value]; }
  void replace(ValueId value, ValueId by) { targets_[value] = by; }

  ValueId operator()(ValueId value) const {
    while (value >= 0 && targets_[value] != value) value = targets_[value];
    return value;
  }

  void apply() {
    forEachNode(graph_.main.nodes, [&](Node& node) {
      for (auto* values : {&node.inputs, &node.outputs})
        std::ranges::transform(*values, values->begin(), std::ref(*this));
    });
  }

 private:
  Graph& graph_;
  std::vector<ValueId> targets_;
  std::vector<bool> isPort_;
};

/// The input that the node gives back unchanged, or -1.
ValueId passedBy(const Graph& graph, const Node& node) {
  if (node.inputs.empty() || node.outputs.size() != 1 || node.outputs[0] < 0) return -1;
  if (node.is("Identity") && node.inputs.size() == 1) return node.inputs[0];
  if (!node.match.isDense || !node.match.definition) return -1;
  const Value& result = graph.values[node.outputs[0]];
  const Value& first = graph.values[node.inputs[0]];
  if (node.is("Cast")) return first.element == result.element ? node.inputs[0] : -1;
  // A model that was given no mask may still apply one that masks nothing.
  if (!node.is("Where") || first.constant.count() == 0) return -1;
  const std::span truths(first.constant.data<bool>(), first.constant.count());
  const ValueId chosen = node.inputs[truths[0] ? 1 : 2];
  const bool isUniform = std::ranges::adjacent_find(truths, std::not_equal_to()) == truths.end();
  return isUniform && result.dims && result.dims == graph.values[chosen].dims ? chosen : -1;
}

/// All that a repeatable node's results depend on.
std::string recipeOf(const Graph& graph, const Node& node, const Substitution& substitute, Likeness likeness) {
  const Value& result = graph.values[node.outputs[0]];
  if (likeness == Likeness::kSameSizes && node.outputs.size() == 1 && result.contents) {
    // However they come about, the same sizes are the same numbers.
    const auto ids = *result.contents | std::views::transform([](Size size) { return size->id; });
    return fmt::format("{} {}", graph.dimsOf(node.outputs[0]).value(), ids);
  }
  std::string recipe = fmt::format("{:?} {:?} {}", node.domain, node.type, node.outputs.size());
  const auto add = [&](const auto& message) {
    const std::string bytes = message.SerializeAsString();
    recipe += fmt::format(";{}:{}", bytes.size(), bytes);
  };
  for (const ValueId input : node.inputs) {
    // Exporters repeat short constants under many names.
    if (input >= 0 && graph.values[input].isShortConstant()) {
      add(makeTensorProto("", graph.values[input].constant));
    } else {
      recipe += " " + std::to_string(substitute(input));
    }
  }
  if (node.attributes) std::ranges::for_each(*node.attributes, add);
  return recipe;
}

}  // namespace

void removeIdentities(Graph& graph) {
  Substitution substitute(graph);
  forEachBody(graph.main, [&](Body& body) {
    const auto makers = makersIn(body.nodes);
    std::erase_if(body.nodes, [&](const Node& node) {
      const ValueId passed = passedBy(graph, node);
      if (passed < 0) return false;
      const ValueId from = substitute(passed);
      const ValueId to = node.outputs[0];
      if (!substitute.isPort(to)) {
        substitute.replace(to, from);
        return true;
      }
      // Its input's maker then makes the output.
      const bool isFree = !substitute.isPort(from) && makers.contains(from) && passed == from;
      if (isFree) substitute.replace(from, to);
      return isFree;
    });
  });
  substitute.apply();
}

void mergeRepeats(Graph& graph, Likeness likeness) {
  Substitution substitute(graph);
  forEachBody(graph.main, [&](Body& body) {
    std::unordered_map<std::string, std::vector<ValueId>> results;
    std::erase_if(body.nodes, [&](const Node& node) {
      const auto isAbsent = [](ValueId value) { return value < 0; };
      if (!node.match.definition || !isRepeatable(node) || node.outputs.empty() ||
          std::ranges::any_of(node.outputs, isAbsent))
        return false;
      const auto [first, isNew] = results.try_emplace(recipeOf(graph, node, substitute, likeness), node.outputs);
      if (isNew || std::ranges::any_of(node.outputs, [&](ValueId output) { return substitute.isPort(output); }))
        return false;
      for (size_t i = 0; i < node.outputs.size(); ++i) substitute.replace(node.outputs[i], first->second[i]);
      return true;
    });
  });
  substitute.apply();
}

}  // namespace ferrule::detail
