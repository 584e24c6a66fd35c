#pragma once

#include <ferrule/plugin/call.hpp>

#include <algorithm>
#include <cstdint>

#include "common/layout.hpp"
#include "roi_pooling.hpp"

namespace ferrule::ops {

/// Boxes are pooled in this order.
struct RoiKey {
  int32_t image;
  float bottom;
  int32_t index;
};

/// Consecutive pixels of a plane, which are turned to channels last together.
struct Stretch {
  int32_t first;
  int32_t count;
};

/// The workspace, as formulas when it is declared and as numbers when it is used.
template <class Number>
struct RoiLayout {
  /// What the boxes read of a plane is marked in tiles of this many consecutive pixels.
  static constexpr int64_t kTile = 8;
  static constexpr int64_t kPlanBudget = 16 << 20;
  static constexpr int64_t kScratchBudget = 256 << 20;

  RoiLayout(const RoiStyle& style, Number rois, Number channels, Number height, Number width, Number allWorkers) {
    using std::max;
    using std::min;
    const Number zero = rois * 0;
    const int64_t ratio = style.ratio;
    // Bins share no more than a few pixels, and each rounds its terms up to four.
    const auto termsOf = [&](Number size, int64_t bins) {
      const Number dense = size / 4 + 3 * bins + 4;
      return ratio > 0 ? min(dense, zero + bins * ((ratio + 1) / 2)) : dense;
    };
    depth = min(max(channels - kRoiThinSliceDepth, zero), zero + 1) * (kRoiSliceDepth - kRoiThinSliceDepth) +
            kRoiThinSliceDepth;
    across = termsOf(width, style.outputWidth);
    down = termsOf(height, style.outputHeight);
    rows = min(height, down * 4);
    planBytes = wholeLines((across + down) * int64_t{sizeof(RoiTerms)} + rows * 4 + int64_t{sizeof(RoiPlan)});
    round = min(max(kPlanBudget / planBytes, zero + 1), rois);
    tiles = ceilDiv(height * width, kTile);

    const Number samples = ratio > 0 ? zero + ratio : ROI_MOST_SAMPLES(width);
    const Number pooling = style.mode == ROI_AVERAGE ? rows * depth * 4 : (samples + 1) * int64_t{sizeof(Neighbours)};
    marksAt = tiles * kTile * depth * 4;
    stretchesAt = marksAt + wholeLines(tiles + 1);
    poolingAt = stretchesAt + wholeLines(max(tiles, height) * int64_t{sizeof(Stretch)});
    binsAt = poolingAt + wholeLines(pooling * style.outputWidth);
    scratchBytes = binsAt + wholeLines(depth * 4 * style.outputHeight * style.outputWidth);
    workers = min(min(max(kScratchBudget / scratchBytes, zero + 1), allWorkers), rois * ceilDiv(channels, depth));

    runsAt = wholeLines(rois * int64_t{sizeof(RoiKey)});
    plansAt = runsAt + wholeLines((round + 1) * 4);
    scratchAt = plansAt + round * planBytes;
    bytes = scratchAt + workers * scratchBytes;
  }

  Number depth;  ///< Of a slice of the channels.
  Number tiles;

  Number across;  ///< A plan has room for this many terms across,
  Number down;    ///< this many down,
  Number rows;    ///< and this many rows.
  Number planBytes;
  Number round;  ///< How many boxes are planned at a time.

  // A worker's scratch starts with its slice.
  Number marksAt;
  Number stretchesAt;
  Number poolingAt;
  Number binsAt;
  Number scratchBytes;
  Number workers;  ///< Fewer than there are, where the planes are huge.

  // The workspace starts with the keys.
  Number runsAt;
  Number plansAt;
  Number scratchAt;
  Number bytes;
};

void roiAlignOnCpu(const plugin::Call& call, const RoiStyle& style);

}  // namespace ferrule::ops
