#pragma once

#include <ferrule/device.hpp>

#include <string>

#include "builder/matching.hpp"

namespace ferrule::detail {

/// Of the node's tactics for `device` that stay within its limits at every known shape, the fastest at the typical
/// shape; where that shape is not known, the operator's default. Throws if none is left.
size_t chooseTactic(const std::string& label, const Match& match, transport::Device& device, int threads);

}  // namespace ferrule::detail
