/// Bilinear sampling, for the CPU and for portable kernels. Coordinates are in pixels, with pixel i's centre at i. Any
/// float is a safe coordinate: none leads to an index outside the image.
#pragma once

#include <ferrule/kernel.h>

/// The two pixels round a coordinate on one axis. One that lies outside the image has the index -1 and the weight 0.
struct Neighbours {
  int low;
  int high;
  float lowWeight;
  float highWeight;
};

/// For an image with zeros round it. NaN lies outside.
DEVICE_FUNCTION struct Neighbours zeroPaddedNeighbours(float at, int size) {
  struct Neighbours pair = {-1, -1, 0, 0};
  if (!(at > -1 && at < (float)size)) return pair;
  const int below = at < 0 ? -1 : (int)at;
  const float fraction = at - (float)below;
  if (below >= 0 && below < size) {
    pair.low = below;
    pair.lowWeight = 1 - fraction;
  }
  if (below + 1 < size) {
    pair.high = below + 1;
    pair.highWeight = fraction;
  }
  return pair;
}

/// For an image whose edge pixels go on for ever. NaN is pixel 0. `size` is at least 1.
DEVICE_FUNCTION struct Neighbours clampedNeighbours(float at, int size) {
  struct Neighbours pair = {size - 1, size - 1, 1, 0};
  if (size == 1 || at >= (float)(size - 1)) return pair;
  const float inside = at > 0 ? at : 0;
  pair.low = (int)inside;
  pair.high = pair.low + 1;
  pair.highWeight = inside - (float)pair.low;
  pair.lowWeight = 1 - pair.highWeight;
  return pair;
}

/// Pixel (row, column) is element `start + row * rowStride + column * columnStride`. Zero where either index is -1.
DEVICE_FUNCTION float pixelOrZero(const GLOBAL void* image, int type, Int64 start, Int64 rowStride, Int64 columnStride,
                                  int row, int column) {
  return (row | column) < 0 ? 0 : loadFloat(image, start + row * rowStride + column * columnStride, type);
}

DEVICE_FUNCTION float sampleBilinear(const GLOBAL void* image, int type, Int64 start, Int64 rowStride,
                                     Int64 columnStride, struct Neighbours y, struct Neighbours x) {
  const float top = x.lowWeight * pixelOrZero(image, type, start, rowStride, columnStride, y.low, x.low) +
                    x.highWeight * pixelOrZero(image, type, start, rowStride, columnStride, y.low, x.high);
  const float bottom = x.lowWeight * pixelOrZero(image, type, start, rowStride, columnStride, y.high, x.low) +
                       x.highWeight * pixelOrZero(image, type, start, rowStride, columnStride, y.high, x.high);
  return y.lowWeight * top + y.highWeight * bottom;
}

/// The four pixels round a point in an image with zeros round it, each as `row * width + column`. One that lies outside
/// is -1, with the weight 0.
struct Corners {
  int pixel[4];
  float weight[4];
};

/// The weights add up to `scale` inside the image, which has fewer than 2^31 pixels.
DEVICE_FUNCTION struct Corners cornersOf(float y, float x, float scale, int height, int width) {
  const struct Neighbours rows = zeroPaddedNeighbours(y, height);
  const struct Neighbours columns = zeroPaddedNeighbours(x, width);
  struct Corners corners;
  for (int i = 0; i < 4; ++i) {
    const int row = i < 2 ? rows.low : rows.high;
    const int column = i % 2 == 0 ? columns.low : columns.high;
    const float rowWeight = i < 2 ? rows.lowWeight : rows.highWeight;
    const float columnWeight = i % 2 == 0 ? columns.lowWeight : columns.highWeight;
    corners.pixel[i] = (row | column) < 0 ? -1 : row * width + column;
    corners.weight[i] = (row | column) < 0 ? 0 : rowWeight * scale * columnWeight;
  }
  return corners;
}
