#pragma once

#include <string>

#include "builder/build_target.hpp"
#include "builder/matching.hpp"

namespace ferrule::detail {

/// Of the node's tactics for `side` that stay within its limits at every known shape, the fastest at the typical
/// shape; where that shape is not known or the device absent, the operator's default. Throws if none is left.
size_t chooseTactic(const std::string& label, const Match& match, const Side& side, int threads);

}  // namespace ferrule::detail
