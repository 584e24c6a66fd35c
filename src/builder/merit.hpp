/// Judges where the dense operators are faster than the delegate.
#pragma once

#include <vector>

#include "builder/matching.hpp"

namespace ferrule::detail {

enum class Merit : uint8_t { kSlower, kLevel, kFaster };

struct Contest {
  const Machine& main;
  const Machine& host;
  bool hasDelegate;  ///< Without one, a node is slower only if nothing runs it.
  bool isOpen;       ///< Whether the tuned tactics may take nodes from it.
};

/// For each node. A plugin's operator is level, since it takes its node in any case.
std::vector<Merit> compareWithDelegate(const Graph& graph, const std::vector<Node>& nodes, Matcher& matcher,
                                       const Contest& contest);

/// For each node, whether it is connected with one that is faster, through nodes that are no slower.
std::vector<bool> findGainingNodes(const Graph& graph, const std::vector<Node>& nodes,
                                   const std::vector<Merit>& merits);

}  // namespace ferrule::detail
