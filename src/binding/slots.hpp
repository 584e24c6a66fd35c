#pragma once

#include "binding/schedule.hpp"

namespace ferrule::detail {

/// Lets registers whose lifetimes do not overlap share a slot, by best fit at the typical shapes.
void assignSlots(const Dataflow& flow, Schedule& schedule, bool sidesShare);

}  // namespace ferrule::detail
