/// What the CPU works out once for a box, and uses for all its channels. An average of bilinear samples on a grid is a
/// filter across followed by a filter down, in which each pixel has one weight however many samples touch it.
#pragma once

#include <array>
#include <cstdint>
#include <span>

#include "roi_align_common.h"

namespace ferrule::ops {

struct RoiStyle {
  int outputHeight;
  int outputWidth;
  int ratio;  ///< Samples along each side of a bin, or 0 for as many as it has pixels.
  float scale;
  int mode;
  bool isAligned;
  bool hasIndices;
};

/// Four of the terms that add up to a bin, along one axis. A bin's terms are consecutive.
struct RoiTerms {
  std::array<int32_t, 4> source;
  std::array<float, 4> weight;
  int32_t bin;
};

struct RoiPlan {
  RoiAxis rowAxis;
  RoiAxis columnAxis;
  std::span<RoiTerms> across;    ///< Their sources are columns of the image.
  std::span<RoiTerms> down;      ///< Their sources are positions in `rowStarts`.
  std::span<int32_t> rowStarts;  ///< The first pixel of each row that the box reads.
  int32_t firstColumn;
  int32_t lastColumn;
  int32_t lastPixel;
  bool hasEmptyBins;
};

/// Takes a plan with its axes set, and with all the room that there is in its spans, and cuts those to what they hold.
/// `scratch` has an element for each row of the image, whose values do not matter.
void completePlan(RoiPlan& plan, const RoiStyle& style, uint32_t* scratch);

}  // namespace ferrule::ops
