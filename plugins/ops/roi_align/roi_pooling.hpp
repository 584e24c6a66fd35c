#pragma once

#include <cstdint>

#include "roi_plan.hpp"

namespace ferrule::ops {

/// The CPU pools a slice of the channels at a time, with channels last. A slice has one of these two depths.
inline constexpr int64_t kRoiSliceDepth = 16;
inline constexpr int64_t kRoiThinSliceDepth = 4;

/// Pools a box of `slice`, which is [pixel][depth], into `bins`, which is [bin][depth]. `scratch` has room for a row
/// of bins for each of the plan's rows, and for the `Neighbours` of a row of samples.
void poolRoi(const RoiPlan& plan, const RoiStyle& style, int64_t depth, const float* slice, void* scratch, float* bins);

}  // namespace ferrule::ops
