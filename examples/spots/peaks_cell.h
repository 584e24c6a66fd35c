/// The work for one cell, written once for the CPU and for the portable kernel.
#pragma once

#include <ferrule/kernel.h>

/// Makes a box of the strongest response in a square cell, at any scale. Its score is 0 unless it is a peak: a slope
/// that rises into the next cell is that cell's spot.
DEVICE_FUNCTION void findPeak(const GLOBAL float* responses, GLOBAL float* boxes, GLOBAL float* scores, Int64 cell,
                              int scales, int height, int width, int side, float radius, float growth) {
  const int columns = width / side;
  const int cellsPerImage = height / side * columns;
  const GLOBAL float* image = responses + cell / cellsPerImage * scales * height * width;
  const int top = (int)(cell % cellsPerImage) / columns * side;
  const int left = (int)(cell % columns) * side;

  int best = top * width + left;
  for (int scale = 0; scale < scales; ++scale) {
    for (int y = top; y < top + side; ++y) {
      for (int at = (scale * height + y) * width + left, end = at + side; at < end; ++at) {
        if (image[at] > image[best]) best = at;
      }
    }
  }
  const int x = best % width;
  const int y = best / width % height;
  const int isPeak = x > 0 && y > 0 && x + 1 < width && y + 1 < height && image[best] >= image[best - 1] &&
                     image[best] >= image[best + 1] && image[best] >= image[best - width] &&
                     image[best] >= image[best + width];
  for (int scale = best / width / height; scale > 0; --scale) radius *= growth;

  scores[cell] = isPeak ? image[best] : 0.0F;
  boxes[4 * cell] = (float)x + 0.5F - radius;
  boxes[4 * cell + 1] = (float)y + 0.5F - radius;
  boxes[4 * cell + 2] = (float)x + 0.5F + radius;
  boxes[4 * cell + 3] = (float)y + 0.5F + radius;
}
