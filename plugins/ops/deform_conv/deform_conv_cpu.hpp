#pragma once

#include <ferrule/plugin/call.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "common/layout.hpp"

namespace ferrule::ops {

/// Where a spelling has its inputs. The image is always the first.
struct ConvPositions {
  size_t weight;
  size_t offset;
  size_t bias;
  size_t mask;
};

/// Each pair is (down, across).
struct ConvStyle {
  std::array<int, 2> strides;
  std::array<int, 2> pads;  ///< Before the image.
  std::array<int, 2> dilations;
  int64_t groups;
  int64_t offsetGroups;
  ConvPositions positions;
};

/// A tile is output pixels that are computed together, a slice is input channels that are sampled together, and a panel
/// is filters of one group that are multiplied together. A tap is one place in the kernel.
inline constexpr int64_t kTilePixels = 96;
inline constexpr int64_t kSliceDepth = kMostDepth;
inline constexpr int64_t kPanelFilters = 16;

/// A number for each filter of a panel. Packed weights are [group][panel][channel][tap] of these.
struct alignas(64) PanelRow {
  std::array<float, kPanelFilters> lanes;
};

/// The workspace, as formulas when it is declared and as numbers when it is used.
template <class Number>
struct ConvLayout {
  static constexpr int64_t kRoundBudget = 4 << 20;

  ConvLayout(Number images, Number channels, Number pixels, Number filters, Number taps, int64_t groups,
             Number workers) {
    using std::max;
    using std::min;
    const Number zero = images * 0;
    depth = min(channels, zero + kSliceDepth);
    slices = ceilDiv(channels, kSliceDepth);
    panels = ceilDiv(filters / groups, kPanelFilters);
    sliceBytes = wholeLines((pixels * depth + 2 * kSliceDepth) * 4);
    round = min(max(kRoundBudget / max(slices * sliceBytes, zero + 1), workers), images);

    cornersAt = taps * kTilePixels * kSliceDepth * 4;
    sumsAt = cornersAt + taps * kTilePixels * 32;
    scratchBytes = sumsAt + panels * kTilePixels * int64_t{sizeof(PanelRow)};
    scratchAt = round * slices * sliceBytes;
    weightsAt = scratchAt + workers * scratchBytes;
    bytes = weightsAt + panels * channels * taps * int64_t{sizeof(PanelRow)};
  }

  Number depth;  ///< Floats from one pixel of a slice to the next.
  Number slices;
  Number panels;  ///< In each group.

  // The workspace starts with the slices of a round of images, with channels last. Each has kSliceDepth zeros before
  // it, which are pixel -1, and as many after it.
  Number sliceBytes;
  Number round;
  Number scratchAt;
  Number weightsAt;  ///< Unused if they are a constant.
  Number bytes;

  // A worker's scratch starts with a tile's samples of a slice.
  Number cornersAt;
  Number sumsAt;
  Number scratchBytes;
};

std::vector<PanelRow> packWeights(const plugin::TensorView& weight, int64_t groups);

/// Packs the weights itself if `packed` is empty.
void deformConvOnCpu(const plugin::Call& call, const ConvStyle& style, std::span<const PanelRow> packed);

}  // namespace ferrule::ops
