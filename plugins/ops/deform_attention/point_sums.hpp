/// The CPU's weighted sums of bilinear samples, from pixels with channels last. A row is the points of one sum.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "common/layout.hpp"
#include "deform_attention_common.h"

namespace ferrule::ops {

/// How many rows are taken at once, and the memory for that: as formulas when it is declared, and as numbers when it is
/// used.
template <class Number>
struct BatchLayout {
  static constexpr int64_t kPointsPerBatch = 256;

  BatchLayout(Number pointsPerRow, Number pixelBytes) {
    using std::max;
    const Number one = pointsPerRow * 0 + 1;
    rows = max(kPointsPerBatch / max(pointsPerRow, one), one);
    stride = wholeLines(rows * pointsPerRow * 4) / 4 + 16;
    tableBytes = 3 * stride * 4 + pixelBytes;
    scratchBytes = 11 * stride * 4;
  }

  Number rows;
  Number stride;        ///< An array has this many 4-byte elements: one for each point of a batch, and some spare.
  Number tableBytes;    ///< For all workers: each point's level's height, width and start, and a pixel of zeros.
  Number scratchBytes;  ///< For each worker: arrays for four corners' pixels and weights, and three for inputs.
};

struct PointBatch {
  /// Room for `locations` and `weights`, where they must be gathered.
  float* locationRoom() const { return scratch + 8 * stride; }
  float* weightRoom() const { return scratch + 10 * stride; }

  const float* table;
  float* scratch;
  int64_t stride;
  int64_t points;  ///< Of a row.
  int64_t depth;
  FloatPointer pixels;
  int64_t pitch;      ///< In elements, as are the other strides.
  int64_t heads = 1;  ///< Each row reads the next head, and the first after the last.
  int64_t headStride = 0;

  int64_t rows = 0;
  int64_t firstHead = 0;
  const float* locations = nullptr;  ///< (x, y), from 0 to 1 between a level's outer edges.
  bool isCentred = false;            ///< Whether they go from -1 to 1 instead.
  const float* weights = nullptr;
  void* sums = nullptr;  ///< Of the pixels' type.
  int64_t sumStride = 0;
};

/// Notes in a table, which starts as zeros, that `count` of each row's points, from `first` on, sample `level`.
inline void tabulate(const BatchLayout<int64_t>& layout, std::byte* table, int64_t pointsPerRow, int64_t first,
                     int64_t count, Level level) {
  for (int64_t row = 0; row < layout.rows; ++row) {
    float* heights = reinterpret_cast<float*>(table) + row * pointsPerRow + first;
    std::fill_n(heights, count, static_cast<float>(level.height));
    std::fill_n(heights + layout.stride, count, static_cast<float>(level.width));
    std::fill_n(reinterpret_cast<int32_t*>(heights + 2 * layout.stride), count, level.start);
  }
}

void sumPoints(const PointBatch& batch);

/// Copies `depth` elements of each of `count` pixels that lie `pitch` elements apart. Either the types are the same or
/// the copy's is float32.
void copyHead(FloatPointer head, int64_t pitch, int64_t count, int64_t depth, FloatPointer copy, int64_t copyPitch);

}  // namespace ferrule::ops
