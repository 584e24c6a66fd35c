#pragma once

#include <vector>

#include "binding/dataflow.hpp"

namespace ferrule::detail {

/// Whether a step needs the contents of its input before any shape of its region is known.
inline bool readsOnHost(const Dataflow::Step& step, size_t input) {
  return !step.plan->inputs[input].shape_only && (step.isEarly || step.plan->inputs[input].scalar_type != 0);
}

/// The first step of each region and each delegated part, and then the number of steps. A region ends before a step
/// that is on the other side, or whose shapes depend on what the region computes.
std::vector<size_t> cutIntoRegions(const Dataflow& flow, bool deviceHasArenas);

}  // namespace ferrule::detail
