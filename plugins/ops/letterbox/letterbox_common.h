/// What Letterbox's CPU code and its portable kernel share.
#pragma once

#include <ferrule/kernel.h>

/// A sample between two neighbouring pixels of a row or column.
struct Tap {
  int first;
  int second;
  float weight;  ///< Of the second.
};

/// Where the centre of pixel `index` of `resized` lies among `source` pixels. Integers keep every device alike.
DEVICE_FUNCTION struct Tap tapAt(int index, int source, int resized) {
  const Int64 position = (2 * (Int64)index + 1) * source - resized;
  const int unit = 2 * resized;
  const int first = position < 0 ? 0 : (int)(position / unit);
  const int isBetween = position >= 0 && first + 1 < source;
  struct Tap tap;
  tap.first = first;
  tap.second = first + isBetween;
  tap.weight = isBetween ? (float)(int)(position - (Int64)first * unit) / (float)unit : 0.0F;
  return tap;
}

DEVICE_FUNCTION float fitRatio(int sourceHeight, int sourceWidth, int height, int width) {
  const float down = (float)height / (float)sourceHeight;
  const float across = (float)width / (float)sourceWidth;
  return down < across ? down : across;
}
