/// What Letterbox's CPU code and its portable kernel share.
#pragma once

#include <ferrule/kernel.h>

/// Weights are multiples of 1 / TAP_STEPS, so that 16-bit integers and floats blend a pair of bytes alike, and exactly.
#define TAP_STEPS 16384
#define SPACING_UNIT ((Int64)1 << 36)

/// A sample between two neighbouring pixels of a row or column.
struct Tap {
  int first;
  int second;
  float weight;  ///< Of the second.
};

/// Where the centre of resized pixel `index` lies among `source` pixels. `spacing` is the distance between the resized
/// ones, times SPACING_UNIT. Integers keep every device alike, and a GPU is slow to divide them.
DEVICE_FUNCTION struct Tap tapAt(int index, int source, Int64 spacing) {
  const Int64 twice = (2 * (Int64)index + 1) * spacing - SPACING_UNIT;
  const UInt64 position = twice < 0 ? 0 : ((UInt64)twice + SPACING_UNIT / TAP_STEPS) / (2 * SPACING_UNIT / TAP_STEPS);
  const int first = (int)(position / TAP_STEPS);
  const int isBetween = first + 1 < source;
  struct Tap tap;
  tap.first = isBetween ? first : source - 1;
  tap.second = tap.first + isBetween;
  tap.weight = isBetween ? (float)(int)(position % TAP_STEPS) / TAP_STEPS : 0.0F;
  return tap;
}

DEVICE_FUNCTION float fitRatio(int sourceHeight, int sourceWidth, int height, int width) {
  const float down = (float)height / (float)sourceHeight;
  const float across = (float)width / (float)sourceWidth;
  return down < across ? down : across;
}
