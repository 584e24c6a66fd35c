/// One point of GridSample: what the portable kernels compute, and what the CPU falls back on.
#pragma once

#include "../common/sampling.h"

// Numbered as PyTorch and `grid_sampler` number them.
#define GRID_LINEAR 0
#define GRID_NEAREST 1
#define GRID_CUBIC 2
#define GRID_ZEROS 0
#define GRID_BORDER 1
#define GRID_REFLECTION 2

/// The steepness of Keys' cubic.
#define GRID_CUBIC_A (-0.75F)

struct Sampling {
  int mode;
  int padding;
  int alignCorners;
  int axes;     ///< 2 or 3.
  int size[3];  ///< Width, height and depth, which is the order of a point's coordinates. An image's depth is 1.
};

/// Mirrors a coordinate at the image's edges until it is inside. It takes no longer for a far one.
DEVICE_FUNCTION float reflected(float at, int size, int alignCorners) {
  const float edge = alignCorners ? 0.0F : -0.5F;
  const float period = 2.0F * (float)(size - alignCorners);
  const float phase = at - edge - roundedProduct(rint((at - edge) / period), period);
  return edge + fabs(phase);
}

/// The pixel coordinate of one of the grid's values, rounded and mirrored as the modes ask.
DEVICE_FUNCTION float coordinateOf(float value, int size, const struct Sampling* how) {
  float at = roundedProduct(value + 1, 0.5F * (float)(size - how->alignCorners)) - (how->alignCorners ? 0.0F : 0.5F);
  if (how->mode == GRID_NEAREST) at = rint(at);
  return how->padding == GRID_REFLECTION ? reflected(at, size, how->alignCorners) : at;
}

/// Serves the nearest mode too, whose second neighbour is absent.
DEVICE_FUNCTION struct Neighbours linearTaps(float value, int size, const struct Sampling* how) {
  const float at = coordinateOf(value, size, how);
  struct Neighbours pair = how->padding == GRID_ZEROS ? zeroPaddedNeighbours(at, size) : clampedNeighbours(at, size);
  if (how->mode == GRID_NEAREST) pair.high = -1;
  return pair;
}

struct LinearPoint {
  struct Neighbours x;
  struct Neighbours y;
  struct Neighbours z;
};

DEVICE_FUNCTION struct LinearPoint linearPointAt(const GLOBAL void* grid, int type, Int64 point,
                                                 const struct Sampling* how) {
  const struct Neighbours flat = {0, -1, 1, 0};
  struct LinearPoint taps;
  taps.x = linearTaps(loadFloat(grid, point * how->axes, type), how->size[0], how);
  taps.y = linearTaps(loadFloat(grid, point * how->axes + 1, type), how->size[1], how);
  taps.z = flat;
  if (how->axes == 3) taps.z = linearTaps(loadFloat(grid, point * 3 + 2, type), how->size[2], how);
  return taps;
}

/// `start` is the channel's first element.
DEVICE_FUNCTION float sampleLinear(const GLOBAL void* x, int type, Int64 start, const struct Sampling* how,
                                   const struct LinearPoint* taps) {
  const int width = how->size[0];
  const int slice = width * how->size[1];
  const struct Neighbours z = taps->z;
  float sum = 0;
  if (z.low >= 0) sum = z.lowWeight * sampleBilinear(x, type, start + z.low * slice, width, 1, taps->y, taps->x);
  if (z.high >= 0) sum += z.highWeight * sampleBilinear(x, type, start + z.high * slice, width, 1, taps->y, taps->x);
  return sum;
}

/// A pixel outside an image with zeros round it has the index -1.
struct CubicTaps {
  int index[4];
  float weight[4];
};

/// The padding applies to each of the four pixels, and not to the coordinate.
DEVICE_FUNCTION void findCubicTaps(float value, int size, const struct Sampling* how, struct CubicTaps* taps) {
  float at = coordinateOf(value, size, how);
  at = at > -3 ? (at < (float)(size + 2) ? at : (float)(size + 2)) : -3;
  const float below = floor(at);
  const float t = at - below;
  const float u = 1 - t;
  taps->weight[0] = GRID_CUBIC_A * t * u * u;
  taps->weight[1] = ((GRID_CUBIC_A + 2) * t - (GRID_CUBIC_A + 3)) * t * t + 1;
  taps->weight[2] = ((GRID_CUBIC_A + 2) * u - (GRID_CUBIC_A + 3)) * u * u + 1;
  taps->weight[3] = GRID_CUBIC_A * u * t * t;
  for (int k = 0; k < 4; ++k) {
    float pixel = below + (float)(k - 1);
    if (how->padding == GRID_REFLECTION) pixel = reflected(pixel, size, how->alignCorners);
    const int inside = clampedNeighbours(pixel, size).low;
    taps->index[k] = how->padding == GRID_ZEROS && (float)inside != pixel ? -1 : inside;
  }
}

struct CubicPoint {
  struct CubicTaps x;
  struct CubicTaps y;
  struct CubicTaps z;
};

DEVICE_FUNCTION void findCubicPoint(const GLOBAL void* grid, int type, Int64 point, const struct Sampling* how,
                                    struct CubicPoint* taps) {
  findCubicTaps(loadFloat(grid, point * how->axes, type), how->size[0], how, &taps->x);
  findCubicTaps(loadFloat(grid, point * how->axes + 1, type), how->size[1], how, &taps->y);
  for (int k = 0; k < 4; ++k) {
    taps->z.index[k] = k == 0 ? 0 : -1;
    taps->z.weight[k] = 1;
  }
  if (how->axes == 3) findCubicTaps(loadFloat(grid, point * 3 + 2, type), how->size[2], how, &taps->z);
}

DEVICE_FUNCTION float sampleCubic(const GLOBAL void* x, int type, Int64 start, const struct Sampling* how,
                                  const struct CubicPoint* taps) {
  float sum = 0;
  for (int k = 0; k < 4; ++k) {
    if (taps->z.index[k] < 0) continue;
    const Int64 slice = start + taps->z.index[k] * how->size[0] * how->size[1];
    for (int j = 0; j < 4; ++j) {
      float row = 0;
      for (int i = 0; i < 4; ++i) {
        row += taps->x.weight[i] * pixelOrZero(x, type, slice, how->size[0], 1, taps->y.index[j], taps->x.index[i]);
      }
      sum += taps->z.weight[k] * taps->y.weight[j] * row;
    }
  }
  return sum;
}
