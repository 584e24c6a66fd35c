#pragma once

#include <ferrule/plugin/call.hpp>

#include <algorithm>
#include <cstdint>

#include "point_sums.hpp"

namespace ferrule::ops {

/// The workspace, as formulas or as numbers. A row is one head of one query.
template <class Number>
struct AttentionLayout {
  /// Copying a head pays where there are this many points for each of its pixels.
  static constexpr int64_t kDensePoints = 4;

  AttentionLayout(Number pixels, Number queries, Number pointsPerRow, Number depth, int64_t elementBytes,
                  Number workers)
      : pixelBytes(wholeLines(depth * elementBytes)), batch(pointsPerRow, pixelBytes) {
    using std::max;
    using std::min;
    const Number one = depth * 0 + 1;
    copies = queries * pointsPerRow / max(pixels * kDensePoints, one);
    scratchBytes = batch.scratchBytes + min(copies, one) * pixels * pixelBytes;
    bytes = batch.tableBytes + workers * scratchBytes;
  }

  Number pixelBytes;  ///< In a head's copy.
  BatchLayout<Number> batch;
  Number copies;        ///< How many times a head is worth copying.
  Number scratchBytes;  ///< A worker's: the batch's, and then its copy.
  Number bytes;
};

void deformAttentionOnCpu(const plugin::Call& call);

}  // namespace ferrule::ops
