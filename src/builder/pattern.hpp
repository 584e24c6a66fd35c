/// The groups of nodes that an operator declares that it replaces: see docs/writing-an-operator.md.
#pragma once

#include <ferrule/registry.hpp>

#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "builder/graph_index.hpp"

namespace ferrule::detail {

/// One place where a pattern stands in a graph.
struct Occurrence {
  pb::NodeProto replacement;                ///< With the name and output of the last of the nodes.
  std::vector<const pb::NodeProto*> nodes;  ///< Apart from constants.
};

class Pattern {
 public:
  /// Throws, naming the creator, for text that is no list of functions with one output each.
  static std::vector<Pattern> declaredBy(const CreatorHandle& creator);

  const pb::NodeProto& last() const { return *makerOf(function_.output(0)); }

  /// The nodes that end in `last`, if they are this pattern's. `model` gives the opsets.
  std::optional<Occurrence> find(const pb::NodeProto& last, const GraphIndex& graph, const pb::ModelProto& model) const;

 private:
  class Search;

  Pattern(CreatorHandle creator, pb::FunctionProto function);
  const pb::NodeProto* makerOf(const std::string& name) const;

  CreatorHandle creator_;
  pb::FunctionProto function_;
  std::unordered_map<std::string, int> makers_;
};

}  // namespace ferrule::detail
