#pragma once

#include <ferrule/device.hpp>

#include <chrono>
#include <string>
#include <vector>

#include "builder/graph.hpp"

namespace ferrule::detail {

using Seconds = std::chrono::duration<double>;

/// Whether enough is known of the node's likely inputs to make some up.
bool canBeTimed(const Graph& graph, const Node& node);

/// The best of several runs of one of its tactics on such inputs. Throws where the tactic fails on them.
Seconds timeTactic(const Graph& graph, const Node& node, size_t tactic, transport::Device& device, int threads);

/// All that the timings of these tactics depend on, as lines of text.
std::string timingKeyOf(const Graph& graph, const Node& node, const std::vector<size_t>& tactics,
                        const transport::TransportInfo& device, int threads);

}  // namespace ferrule::detail
