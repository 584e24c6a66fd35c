// A tile is sampled a slice at a time, straight into the order in which the product reads it, [strip][tap][pixel]
// [channel], and multiplied while it is in the cache. A matrix library would first copy both operands into its own
// order, for every tile: on Zen 3, OpenBLAS's and MKL's products of these tiles take up to a sixth longer.
#include "conv_tile.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "deform_conv/conv_tile.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "common/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::ops::HWY_NAMESPACE {
namespace {

constexpr int kPanelVectors = kPanelFilters / kLanes;
/// As many pixels as leave the sums of a panel in registers.
constexpr int kStrip = kLanes == 16 ? 12 : kLanes == 8 || !HWY_ARCH_X86 ? 6 : 2;
constexpr int64_t kTapFloats = kStrip * kSliceDepth;

/// What a tile needs besides its description.
struct Work {
  explicit Work(const ConvTile& described)
      : tile(described),
        weight(tile.call.input(tile.style.positions.weight)),
        taps(weight.dim(2) * weight.dim(3)),
        strips(ceilDiv(tile.pixels, kStrip)),
        samples(reinterpret_cast<float*>(tile.scratch)),
        cornerPixels(reinterpret_cast<int32_t*>(tile.scratch + tile.layout.cornersAt)),
        cornerWeights(reinterpret_cast<float*>(cornerPixels + taps * 4 * kTilePixels)),
        sums(reinterpret_cast<PanelRow*>(tile.scratch + tile.layout.sumsAt)) {}

  const ConvTile& tile;
  plugin::TensorView weight;
  int64_t taps;
  int64_t strips;
  float* samples;
  int32_t* cornerPixels;  ///< [tap][corner][pixel]
  float* cornerWeights;
  PanelRow* sums;  ///< [panel][pixel]
};

void findCorners(const Work& work, int64_t offsetGroup) {
  const ConvTile& tile = work.tile;
  const ConvStyle& style = tile.style;
  const plugin::TensorView offsets = tile.call.input(style.positions.offset);
  const plugin::TensorView masks = tile.call.input(style.positions.mask);
  const int64_t width = offsets.dim(3);
  const int64_t area = offsets.dim(2) * width;

  // Pixels past the tile's end fill its last strip; their sums are dropped.
  alignas(64) std::array<std::array<float, kTilePixels>, 5> arrays{};
  auto& [rows, columns, downs, acrosses, scales] = arrays;
  for (int64_t i = 0, row = tile.firstPixel / width, column = tile.firstPixel % width; i < tile.pixels; ++i) {
    rows[i] = static_cast<float>(row * style.strides[0] - style.pads[0]);
    columns[i] = static_cast<float>(column * style.strides[1] - style.pads[1]);
    row += column + 1 == width ? 1 : 0;
    column = column + 1 == width ? 0 : column + 1;
  }
  scales.fill(1);

  const Floats floats;
  const Vector imageHeight = hn::Set(floats, static_cast<float>(tile.call.input(0).dim(2)));
  const Vector imageWidth = hn::Set(floats, static_cast<float>(tile.call.input(0).dim(3)));
  for (int64_t tap = 0; tap < work.taps; ++tap) {
    const int64_t plane = (tile.image * style.offsetGroups + offsetGroup) * work.taps + tap;
    const FloatPointer offset = FloatPointer(offsets) + (2 * plane * area + tile.firstPixel);
    if (offsetGroup + 1 < style.offsetGroups) {
      // These are too many short runs for the processor to foresee.
      prefetch(offset + 2 * work.taps * area, tile.pixels);
      prefetch(offset + (2 * work.taps + 1) * area, tile.pixels);
      if (masks) prefetch(FloatPointer(masks) + ((plane + work.taps) * area + tile.firstPixel), tile.pixels);
    }
    convert(offset, tile.pixels, downs.data());
    convert(offset + area, tile.pixels, acrosses.data());
    if (masks) convert(FloatPointer(masks) + (plane * area + tile.firstPixel), tile.pixels, scales.data());
    const int64_t tapRow = tap / work.weight.dim(3) * style.dilations[0];
    const int64_t tapColumn = tap % work.weight.dim(3) * style.dilations[1];
    for (int64_t i = 0; i < work.strips * kStrip; i += kLanes) {
      const Vector row = hn::Add(loadFloats(&rows[i]), hn::Set(floats, static_cast<float>(tapRow)));
      const Vector column = hn::Add(loadFloats(&columns[i]), hn::Set(floats, static_cast<float>(tapColumn)));
      const int64_t at = tap * 4 * kTilePixels + i;
      storeCorners(hn::Add(row, loadFloats(&downs[i])), hn::Add(column, loadFloats(&acrosses[i])),
                   loadFloats(&scales[i]), imageHeight, imageWidth, hn::Zero(Ints()), work.cornerPixels + at,
                   work.cornerWeights + at, kTilePixels);
    }
  }
}

/// Samples `Vectors` vectors of a slice from `channel` on, but for the first `kept` lanes where `Keeps`.
template <int Vectors, bool Keeps>
void sampleVectors(const Work& work, const float* slice, int64_t channel, int64_t kept = 0) {
  const Floats floats;
  const int64_t depth = work.tile.layout.depth;
  const auto isKept = hn::FirstN(floats, kept);
  const float* from = slice + channel;
  float* HWY_RESTRICT to = work.samples + channel;
  for (int64_t strip = 0, strips = work.strips, taps = work.taps; strip < strips; ++strip) {
    const int32_t* pixels = work.cornerPixels + strip * kStrip;
    const float* weights = work.cornerWeights + strip * kStrip;
    for (int64_t tap = 0; tap < taps; ++tap, pixels += 4 * kTilePixels, weights += 4 * kTilePixels) {
      for (int i = 0; i < kStrip; ++i, to += kSliceDepth) {
        Vector sums[Vectors];
        HWY_UNROLL(4)
        for (int corner = 0; corner < 4; ++corner) {
          const float* pixel = from + pixels[corner * kTilePixels + i] * depth;
          const Vector weight = hn::Set(floats, weights[corner * kTilePixels + i]);
          HWY_UNROLL(8)
          for (int v = 0; v < Vectors; ++v) {
            const Vector value = loadFloats(pixel + v * kLanes);
            sums[v] = corner == 0 ? hn::Mul(weight, value) : hn::MulAdd(weight, value, sums[v]);
          }
        }
        if (Keeps) sums[0] = hn::IfThenElse(isKept, hn::Load(floats, to), sums[0]);
        HWY_UNROLL(8)
        for (int v = 0; v < Vectors; ++v) hn::Store(sums[v], floats, to + v * kLanes);
      }
    }
  }
}

/// Samples a slice's channels from `first` up to `end`, and may overwrite those after them.
void sampleChannels(const Work& work, const float* slice, int64_t first, int64_t end) {
  if (first == 0 && end > kSliceDepth - kLanes) {
    return sampleVectors<kSliceDepth / kLanes, false>(work, slice, 0);
  }
  int64_t channel = first / kLanes * kLanes;
  if (channel < first) {
    sampleVectors<1, true>(work, slice, channel, first - channel);
    channel += kLanes;
  }
  for (; channel + kLanes < end; channel += 2 * kLanes) sampleVectors<2, false>(work, slice, channel);
  if (channel < end) sampleVectors<1, false>(work, slice, channel);
}

/// Adds a strip's samples of `channels` channels, times the first `Vectors` vectors of a panel, to the sums that
/// `initial` has at every `initialStride` rows.
template <int Vectors>
HWY_INLINE void multiplyStrip(const float* samples, const PanelRow* weights, int64_t channels, int64_t taps,
                              const PanelRow* initial, int64_t initialStride, PanelRow* to) {
  const Floats floats;
  Vector sums[kStrip][Vectors];
  HWY_UNROLL(24)
  for (int i = 0; i < kStrip * Vectors; ++i) {
    sums[i / Vectors][i % Vectors] =
        hn::Load(floats, &initial[i / Vectors * initialStride].lanes[i % Vectors * kLanes]);
  }
  for (int64_t tap = 0; tap < taps; ++tap, samples += kTapFloats) {
    const PanelRow* row = weights + tap;
    for (int64_t c = 0; c < channels; ++c, row += taps) {
      Vector filters[Vectors];
      HWY_UNROLL(4)
      for (int v = 0; v < Vectors; ++v) filters[v] = hn::Load(floats, &row->lanes[v * kLanes]);
      HWY_UNROLL(12)
      for (int i = 0; i < kStrip; ++i) {
        const Vector sample = hn::Set(floats, samples[i * kSliceDepth + c]);
        HWY_UNROLL(4)
        for (int v = 0; v < Vectors; ++v) sums[i][v] = hn::MulAdd(sample, filters[v], sums[i][v]);
      }
    }
  }
  HWY_UNROLL(24)
  for (int i = 0; i < kStrip * Vectors; ++i) {
    hn::Store(sums[i / Vectors][i % Vectors], floats, &to[i / Vectors].lanes[i % Vectors * kLanes]);
  }
}

/// Without `biases`, adds to the sums that are there. Meanwhile fetches the weights that are `next`.
template <int Vectors>
HWY_NOINLINE void multiplyPanel(const Work& work, const float* samples, const PanelRow* weights, int64_t channels,
                                const PanelRow* biases, PanelRow* sums, const PanelRow* next) {
  const int64_t taps = work.taps;
  const int64_t fetched = channels * taps / work.strips;
  for (int64_t strip = 0; strip < work.strips; ++strip, samples += taps * kTapFloats, sums += kStrip) {
    for (int64_t i = 0; i < fetched; ++i) hwy::Prefetch(next++);
    multiplyStrip<Vectors>(samples, weights, channels, taps, biases != nullptr ? biases : sums,
                           biases != nullptr ? 0 : 1, sums);
  }
}

PanelRow biasesOf(const ConvTile& tile, int64_t first, int64_t filters) {
  PanelRow biases{};
  const plugin::TensorView bias = tile.call.input(tile.style.positions.bias);
  if (bias) convert(FloatPointer(bias) + first, filters, biases.lanes.data());
  return biases;
}

void writeFilters(const ConvTile& tile, const PanelRow* sums, int64_t first, int64_t filters) {
  const plugin::TensorView y = tile.call.output(0);
  const int64_t area = y.dim(2) * y.dim(3);
  toPlanes(reinterpret_cast<const float*>(sums), kPanelFilters, filters, tile.pixels,
           FloatPointer(y) + ((tile.image * y.dim(1) + first) * area + tile.firstPixel), area);
}

/// Multiplies the image's channels from `first` up to `end`, which are of one slice and one group. A group's last
/// channel completes its filters.
void multiplyChannels(const Work& work, int64_t first, int64_t end) {
  const ConvTile& tile = work.tile;
  const int64_t groupChannels = work.weight.dim(1);
  const int64_t groupFilters = work.weight.dim(0) / tile.style.groups;
  const int64_t group = first / groupChannels;
  const int64_t done = first - group * groupChannels;
  const int64_t panels = tile.layout.panels;
  for (int64_t panel = 0; panel < panels; ++panel) {
    const int64_t filter = group * groupFilters + panel * kPanelFilters;
    const int64_t filters = std::min(kPanelFilters, groupFilters - panel * kPanelFilters);
    const PanelRow biases = done == 0 ? biasesOf(tile, filter, filters) : PanelRow{};
    const PanelRow* weights = tile.weights + ((group * panels + panel) * groupChannels + done) * work.taps;
    PanelRow* sums = work.sums + panel * kTilePixels;
    const auto multiply = filters <= kLanes ? multiplyPanel<1> : multiplyPanel<kPanelVectors>;
    multiply(work, work.samples + first % kSliceDepth, weights, end - first, done == 0 ? &biases : nullptr, sums,
             weights + (panel + 1 < panels ? groupChannels * work.taps : 0));
    if (end % groupChannels == 0) writeFilters(tile, sums, filter, filters);
  }
}

/// The same where each channel is a group with one filter, which would fill only one lane of a panel.
void multiplyDepthwise(const Work& work, int64_t first, int64_t end) {
  const Floats floats;
  for (int64_t channel = first; channel < end; channel += kPanelFilters) {
    const int64_t filters = std::min(kPanelFilters, end - channel);
    std::fill_n(work.sums, work.strips * kStrip, biasesOf(work.tile, channel, filters));
    for (int64_t tap = 0; tap < work.taps; ++tap) {
      PanelRow weights{};
      for (int64_t f = 0; f < filters; ++f)
        weights.lanes[f] = work.tile.weights[(channel + f) * work.taps + tap].lanes[0];
      for (int64_t lane = 0; lane < filters; lane += kLanes) {
        const Vector weight = hn::Load(floats, &weights.lanes[lane]);
        for (int64_t strip = 0, strips = work.strips; strip < strips; ++strip) {
          const float* samples = work.samples + (strip * work.taps + tap) * kTapFloats + channel - first + lane;
          PanelRow* sums = work.sums + strip * kStrip;
          HWY_UNROLL(12)
          for (int i = 0; i < kStrip; ++i) {
            float* sum = &sums[i].lanes[lane];
            hn::Store(hn::MulAdd(weight, hn::Load(floats, samples + i * kSliceDepth), hn::Load(floats, sum)), floats,
                      sum);
          }
        }
      }
    }
    writeFilters(work.tile, work.sums, channel, filters);
  }
}

void convolve(const ConvTile& tile) {
  const Work work(tile);
  const int64_t channels = tile.call.input(0).dim(1);
  const int64_t sharingOffsets = channels / tile.style.offsetGroups;
  const int64_t groupChannels = work.weight.dim(1);
  for (int64_t start = 0; start < channels; start += kSliceDepth) {
    const auto endOfRun = [&](int64_t channel, int64_t length) {
      return std::min({(channel / length + 1) * length, start + kSliceDepth, channels});
    };
    const auto* slice =
        reinterpret_cast<const float*>(tile.slices + start / kSliceDepth * tile.layout.sliceBytes) + kSliceDepth;
    const int64_t end = endOfRun(start, channels);
    for (int64_t c = start; c < end; c = endOfRun(c, sharingOffsets)) {
      if (c % sharingOffsets == 0) findCorners(work, c / sharingOffsets);
      sampleChannels(work, slice, c - start, endOfRun(c, sharingOffsets) - start);
    }
    if (groupChannels == 1 && work.weight.dim(0) == channels) {
      multiplyDepthwise(work, start, end);
      continue;
    }
    for (int64_t c = start; c < end; c = endOfRun(c, groupChannels))
      multiplyChannels(work, c, endOfRun(c, groupChannels));
  }
}

}  // namespace
}  // namespace ferrule::ops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::ops {
namespace {

HWY_EXPORT(convolve);

}  // namespace

void convolveTile(const ConvTile& tile) {
  HWY_DYNAMIC_DISPATCH(convolve)(tile);
}

}  // namespace ferrule::ops
#endif
