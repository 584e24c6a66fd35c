#pragma once

#include <map>
#include <string>
#include <vector>

#include "builder/graph.hpp"

namespace ferrule::detail {

/// A part as the delegate gets it. It is told the facts about its tensors, and no hint.
struct PartModel {
  /// A region, which is a node of a type of its own.
  struct Guest {
    std::string type;
    const Node* region;
    std::vector<ValueId> inputs;  ///< Those that are no constants.
  };

  pb::ModelProto proto;
  std::vector<ValueId> inputs;
  std::vector<ValueId> weights;  ///< The large constants, which `proto` marks as external.
  std::vector<Guest> guests;
  std::map<std::string, int64_t> opCounts;
};

PartModel makePartModel(const Graph& graph, const Node& part);

}  // namespace ferrule::detail
