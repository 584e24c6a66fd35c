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

  AttentionLayout(Number pointsPerRow, Number depth, Number workers) {
    using std::max;
    const Number one = depth * 0 + 1;
    batchRows = max(kPointsPerBatch / max(pointsPerRow, one), one);
    stride = wholeLines(batchRows * pointsPerRow * 4) / 4 + 16;
    scratchAt = 3 * stride * 4 + wholeLines(depth * 4);
    scratchBytes = 11 * stride * 4;
    bytes = scratchAt + workers * scratchBytes;
  }

  Number batchRows;
  Number stride;        ///< An array has this many 4-byte elements: one for each point of a batch, and some spare.
  Number scratchAt;     ///< Before this are each point's level's height, width and start, and a pixel of zeros.
  Number scratchBytes;  ///< A worker has arrays for four corners' pixels and weights, and three for widened inputs.
  Number bytes;
};

void deformAttentionOnCpu(const plugin::Call& call);

}  // namespace ferrule::ops
