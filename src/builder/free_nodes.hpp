#pragma once

#include <string>
#include <unordered_set>

#include "builder/matching.hpp"

namespace ferrule::detail {

/// A delegate computes a node of constants once, and two equal nodes as one, but only among its own: taking such a node
/// from it would slow the model down. This turns each repeat of a node that an operator has into an Identity, and gives
/// the names of the nodes that are best left to the delegate.
std::unordered_set<std::string> findFreeNodes(pb::GraphProto& part, const ImportedModel& model,
                                              const Analysis& analysis);

}  // namespace ferrule::detail
