/// The groups of nodes that an operator declares that it replaces: see docs/writing-an-operator.md.
#pragma once

#include <ferrule/registry.hpp>

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "builder/graph.hpp"

namespace ferrule::detail {

/// One body of a graph, as a pattern is sought in it.
struct IndexedBody {
  const Graph& graph;
  const std::vector<Node>& nodes;
  std::unordered_map<ValueId, size_t> makers = makersIn(nodes);
};

/// One place where a pattern stands in a body.
struct Occurrence {
  std::vector<size_t> nodes;
  std::vector<ValueId> inputs;  ///< The operator's.
  Fields fields;
};

class Pattern {
 public:
  /// Throws, naming the creator, for text that is no list of functions with one output each.
  static std::vector<Pattern> declaredBy(const CreatorHandle& creator);

  const CreatorHandle& creator() const { return creator_; }
  const pb::NodeProto& last() const { return *makerOf(function_.output(0)); }

  /// The nodes that end in `last`, if they are this pattern's.
  std::optional<Occurrence> find(const Node& last, const IndexedBody& body) const;

 private:
  class Search;

  Pattern(CreatorHandle creator, pb::FunctionProto function);
  const pb::NodeProto* makerOf(const std::string& name) const;

  CreatorHandle creator_;
  pb::FunctionProto function_;
  std::unordered_map<std::string, int> makers_;
};

}  // namespace ferrule::detail
