#pragma once

#include <optional>
#include <vector>

#include "builder/matching.hpp"

namespace ferrule::detail {

/// Nodes of the main graph that run one after another on one side.
struct Stage {
  std::vector<const pb::NodeProto*> nodes;
  bool onDevice = false;
  bool isDelegated = false;  ///< Whether any of them has no operator, so that all of them go to the delegate.
};

bool runsOn(const Match& match, const Machine& machine);

/// The whole graph for a delegate that runs on the device.
std::vector<Stage> asOnePart(const pb::GraphProto& graph);

/// Cuts the graph, and only between `host` and `device`, which may be the same. Absent where a cut would cross a value
/// that is no tensor of a known type.
std::optional<std::vector<Stage>> partition(const pb::GraphProto& graph, const Analysis& analysis, const Machine& host,
                                            const Machine& device);

}  // namespace ferrule::detail
