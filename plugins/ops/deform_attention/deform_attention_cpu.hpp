#pragma once

#include <ferrule/plugin/call.hpp>

#include <algorithm>
#include <cstdint>

#include "common/layout.hpp"

namespace ferrule::ops {

/// The workspace, as formulas when it is declared and as numbers when it is used. A row is one head of one query, and a
/// batch is the rows whose corners are found together.
template <class Number>
struct AttentionLayout {
  static constexpr int64_t kPointsPerBatch = 256;

  /// Copying a head pays where there are this many points for each of its pixels.
  static constexpr int64_t kDensePoints = 4;

  AttentionLayout(Number pixels, Number queries, Number pointsPerRow, Number depth, int64_t elementBytes,
                  Number workers) {
    using std::max;
    using std::min;
    const Number one = depth * 0 + 1;
    batchRows = max(kPointsPerBatch / max(pointsPerRow, one), one);
    stride = wholeLines(batchRows * pointsPerRow * 4) / 4 + 16;
    copies = queries * pointsPerRow / max(pixels * kDensePoints, one);
    pixelBytes = wholeLines(depth * elementBytes);
    scratchAt = 3 * stride * 4 + pixelBytes;
    headAt = 11 * stride * 4;
    scratchBytes = headAt + min(copies, one) * pixels * pixelBytes;
    bytes = scratchAt + workers * scratchBytes;
  }

  Number batchRows;
  Number stride;      ///< An array has this many 4-byte elements: one for each point of a batch, and some spare.
  Number copies;      ///< How many times a head is worth copying.
  Number pixelBytes;  ///< In such a copy.
  Number scratchAt;   ///< Before this are each point's level's height, width and start, and a pixel of zeros.
  Number headAt;  ///< Before its copy, a worker has arrays for four corners' pixels and weights, and three for inputs.
  Number scratchBytes;
  Number bytes;
};

/// A task's rows, of one image: consecutive ones, or those of one head.
struct AttentionRows {
  int64_t image;
  int64_t first;  ///< Counted through all the images.
  int64_t count;
  int64_t step;
};

void deformAttentionOnCpu(const plugin::Call& call);

}  // namespace ferrule::ops
