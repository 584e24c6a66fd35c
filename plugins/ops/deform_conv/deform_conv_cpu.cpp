// Puts the images and the weights in the order that conv_tile.cpp reads, and shares out the tiles.
#include "deform_conv_cpu.hpp"

#include "conv_tile.hpp"

namespace ferrule::ops {
namespace {

using Layout = ConvLayout<int64_t>;

constexpr int64_t kPixelsPerCopy = 1024;

/// `panel` counts through all the groups.
void packPanel(const plugin::TensorView& weight, int64_t groups, int64_t panel, PanelRow* packed) {
  const int64_t groupFilters = weight.dim(0) / groups;
  const int64_t panels = ceilDiv(groupFilters, kPanelFilters);
  const int64_t length = weight.dim(1) * weight.dim(2) * weight.dim(3);
  const int64_t first = panel % panels * kPanelFilters;
  const int64_t filters = std::min(kPanelFilters, groupFilters - first);
  toChannelsLast(FloatPointer(weight) + (panel / panels * groupFilters + first) * length, length, filters, length,
                 reinterpret_cast<float*>(packed + panel * length), kPanelFilters);
}

/// Copies part of a slice, with its channels last. `slice` counts through the images of a round, which starts at
/// `firstImage`.
void copySlice(const plugin::Call& call, const Layout& layout, int64_t firstImage, int64_t slice, int64_t firstPixel) {
  const plugin::TensorView x = call.input(0);
  const int64_t area = x.dim(2) * x.dim(3);
  const int64_t channel = slice % layout.slices * kSliceDepth;
  const int64_t channels = std::min(kSliceDepth, x.dim(1) - channel);
  const int64_t pixels = std::min(kPixelsPerCopy, area - firstPixel);
  float* start = reinterpret_cast<float*>(call.workspace() + slice * layout.sliceBytes) + kSliceDepth;
  float* target = start + firstPixel * layout.depth;
  if (firstPixel == 0) {
    std::fill_n(start - kSliceDepth, kSliceDepth, 0.0F);
    std::fill_n(start + area * layout.depth, kSliceDepth, 0.0F);
  }
  Pixels(x).read(firstImage + slice / layout.slices, channel, channels, firstPixel, pixels, target, layout.depth);
}

/// Tiles are as large as they can be, and equal, with as many for each worker.
int64_t pixelsPerTile(int64_t pixels, int64_t images, int64_t workers) {
  const int64_t tiles = ceilDiv(ceilDiv(images * ceilDiv(pixels, kTilePixels), workers) * workers, images);
  return ceilDiv(ceilDiv(pixels, tiles), kLongestStrip) * kLongestStrip;
}

}  // namespace

std::vector<PanelRow> packWeights(const plugin::TensorView& weight, int64_t groups) {
  const int64_t panels = groups * ceilDiv(weight.dim(0) / groups, kPanelFilters);
  std::vector<PanelRow> packed(panels * weight.dim(1) * weight.dim(2) * weight.dim(3));
  for (int64_t panel = 0; panel < panels; ++panel) packPanel(weight, groups, panel, packed.data());
  return packed;
}

void deformConvOnCpu(const plugin::Call& call, const ConvStyle& style, std::span<const PanelRow> packed) {
  const plugin::TensorView x = call.input(0);
  const plugin::TensorView weight = call.input(style.positions.weight);
  const int64_t area = x.dim(2) * x.dim(3);
  const int64_t pixels = call.output(0).dim(2) * call.output(0).dim(3);
  const Layout layout(x.dim(0), x.dim(1), area, weight.dim(0), weight.dim(2) * weight.dim(3), style.groups,
                      call.workers());
  auto* ownWeights = reinterpret_cast<PanelRow*>(call.workspace() + layout.weightsAt);
  const PanelRow* weights = packed.empty() ? ownWeights : packed.data();
  const int64_t copiesPerSlice = std::max<int64_t>(ceilDiv(area, kPixelsPerCopy), 1);

  for (int64_t first = 0; first < x.dim(0); first += layout.round) {
    const int64_t images = std::min(layout.round, x.dim(0) - first);
    const int64_t copies = images * layout.slices * copiesPerSlice;
    const int64_t panels = first == 0 && packed.empty() ? style.groups * layout.panels : 0;
    call.parallelFor(copies + panels, [&](int64_t task, int /*worker*/) {
      if (task >= copies) return packPanel(weight, style.groups, task - copies, ownWeights);
      copySlice(call, layout, first, task / copiesPerSlice, task % copiesPerSlice * kPixelsPerCopy);
    });

    const int64_t tilePixels = pixelsPerTile(pixels, images, call.workers());
    const int64_t tiles = ceilDiv(pixels, tilePixels);
    call.parallelFor(images * tiles, [&](int64_t task, int worker) {
      const int64_t image = task / tiles;
      const int64_t pixel = task % tiles * tilePixels;
      convolveTile({call, style, layout, weights, call.workspace() + image * layout.slices * layout.sliceBytes,
                    call.workspace() + layout.scratchAt + worker * layout.scratchBytes, first + image, pixel,
                    std::min(tilePixels, pixels - pixel)});
    });
  }
}

}  // namespace ferrule::ops
