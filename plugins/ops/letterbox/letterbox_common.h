/// What Letterbox's CPU code and its portable kernel share.
#pragma once

#include <ferrule/kernel.h>

/// Weights are multiples of 1 / TAP_STEPS, so that 16-bit integers and floats blend a pair of bytes alike, and exactly.
#define TAP_STEPS 16384

/// A sample between two neighbouring pixels of a row or column.
struct Tap {
  int first;
  int second;
  float weight;  ///< Of the second.
};

/// Where the centre of pixel `index` of `resized` lies among `source` pixels. Integers keep every device alike.
DEVICE_FUNCTION struct Tap tapAt(int index, int source, int resized) {
  const Int64 exact = (2 * (Int64)index + 1) * source - resized;
  const Int64 position = exact < 0 ? 0 : (exact * TAP_STEPS + resized) / (2 * resized);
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
