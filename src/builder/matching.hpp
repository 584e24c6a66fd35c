/// Finds the registered operator that takes a node.
#pragma once

#include <ferrule/registry.hpp>

#include <memory>
#include <string>
#include <unordered_map>
#include <vector>

#include "builder/graph.hpp"

namespace ferrule::detail {

/// Of the dense operators, which take ONNX's own nodes where the builder gives those to them.
inline constexpr const char* kDenseDomain = "ferrule.portable";

class Matcher {
 public:
  /// `registry` must outlive it.
  explicit Matcher(const PluginRegistry& registry);

  const std::vector<CreatorHandle>& operators() const { return operators_; }

  /// Sets `node.match` from the facts about its inputs.
  void match(const Graph& graph, Node& node);
  /// The same with an operator of the caller's choice.
  void match(const Graph& graph, Node& node, const CreatorHandle& creator, const Fields& fields,
             TensorLayout layout = TensorLayout::kPlanar);

  /// Has the node's operator declare itself in another layout. False, with nothing changed, if it refuses.
  bool redefine(Node& node, TensorLayout layout);

  /// Whether the node has a tactic that was written for `machine`, in the layout that it prefers.
  bool isTuned(const Node& node, const Machine& machine);

  /// For an error about a node that nothing runs on `target`.
  std::string whyNotTaken(const Node& node, const std::string& target) const;

 private:
  CreatorHandle findCreator(const Graph& graph, const Node& node) const;
  void define(const Graph& graph, Node& node, TensorLayout layout);
  std::shared_ptr<const PlanWithCode> shared(PlanWithCode definition);

  const PluginRegistry& registry_;
  std::vector<CreatorHandle> operators_;
  std::unordered_map<std::string, std::shared_ptr<const PlanWithCode>> definitions_;  ///< By all that is in them.
};

/// Whether ONNX promises the same results for the same inputs.
bool isRepeatable(const Node& node);

/// Whether the node is of a domain whose operators ONNX Runtime defines, so that no plugin is missing for it.
bool isRuntimesOwn(const Node& node);

}  // namespace ferrule::detail
