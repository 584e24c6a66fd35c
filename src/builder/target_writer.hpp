#pragma once

#include <memory>

#include "builder/build_target.hpp"
#include "builder/engine_writer.hpp"
#include "builder/graph.hpp"

namespace ferrule::detail {

/// Turns a graph that has been through every pass into one target's steps, and compiles their kernels. `delegate` may
/// be null if it has no part.
std::unique_ptr<format::TargetT> writeTarget(const Graph& graph, EngineWriter& engine, BuildTarget& target,
                                             const CreatorHandle& delegate, bool asWritten);

}  // namespace ferrule::detail
