/// GridSample's vector code. Whatever the padding, the pixels that a point reads lie in a window of 1, 2 or 4 on each
/// axis that is inside the image. So a window's row is one load, and the padding is all in the weights.
#pragma once

#include <array>
#include <cstdint>

#include "common/layout.hpp"
#include "grid_sample_common.h"

namespace ferrule::ops {

inline int windowSide(const Sampling& how) {
  return how.mode == GRID_NEAREST ? 1 : how.mode == GRID_LINEAR ? 2 : 4;
}

struct Windows {
  static constexpr int64_t kMostPoints = 2048;
  /// Of the blending. The loads set its pace, and a wider vector would need more registers for their addresses than
  /// there are.
  static constexpr int kMostLanes = 8;
  /// Room for a vector past the end; and the arrays start in different sets of the cache.
  static constexpr int64_t kStride = kMostPoints + 80;

  std::array<uint32_t, kStride> starts;  ///< Each window's first element in a channel.
  /// By axis, place in the window, and point. The nearest mode has only a mask, in `[0][1]`.
  std::array<std::array<std::array<float, kStride>, 4>, 3> weights;
};

/// The image must be as wide as a window.
void findWindows(const Sampling& how, const float* grid, int64_t count, Windows& windows);

/// Some channels of one image, at a run of the windows' points.
struct WindowRun {
  int64_t first;
  int64_t count;
  FloatPointer x;
  int64_t channels;
  float* y;
  int64_t yStride;
};

/// False if a result may be NaN. Such a result may be wrong: a pixel that is not finite counts even with no weight.
bool blendWindows(const Sampling& how, const Windows& windows, const WindowRun& run);

}  // namespace ferrule::ops
