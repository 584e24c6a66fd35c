/// How a tensor lies in memory. Header-only, so that plugins can use it.
#pragma once

#include <ferrule/abi.h>

#include <cstdint>

namespace ferrule {

/// A shape is [N, C, ...] in each.
enum class TensorLayout : int32_t {
  kPlanar = FERRULE_LAYOUT_PLANAR,
  /// As [N, ..., C]. The last axis's stride, the distance between pixels, may be more than C.
  kChannelsLast = FERRULE_LAYOUT_CHANNELS_LAST,
};

}  // namespace ferrule
