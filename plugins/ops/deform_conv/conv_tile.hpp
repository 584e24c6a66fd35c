#pragma once

#include <ferrule/plugin/call.hpp>

#include <cstddef>
#include <cstdint>

#include "deform_conv_cpu.hpp"

namespace ferrule::ops {

/// A tile's pixels are multiplied in strips, whose length on every instruction set divides this.
inline constexpr int64_t kLongestStrip = 12;

struct ConvTile {
  const plugin::Call& call;
  const ConvStyle& style;
  const ConvLayout<int64_t>& layout;
  const PanelRow* weights;
  const std::byte* slices;  ///< The image's.
  std::byte* scratch;
  int64_t image;
  int64_t firstPixel;
  int64_t pixels;  ///< At most kTilePixels.
};

/// Writes the tile's pixels of every filter.
void convolveTile(const ConvTile& tile);

}  // namespace ferrule::ops
