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
#include "cpu/product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::ops::HWY_NAMESPACE {
namespace {

namespace product = dense::HWY_NAMESPACE;

static_assert(kPanelFilters == dense::kBlock);
/// The product takes a strip in one or two parts.
constexpr int kStrip = product::rowsFor(2) >= 12 ? 12 : product::rowsFor(2) >= 6 ? 6 : 4;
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

/// Some vectors of filters, which may be of several panels, and some channels.
struct Product {
  const float* samples;
  int64_t channels;
  product::PanelWeights weights;
  const float* biases;  ///< Without them, it adds to the sums that are there.
  float* sums;
  const PanelRow* next;  ///< The weights to fetch meanwhile.
};

template <int Vectors = product::kPanelVectors>
HWY_NOINLINE void multiplyStrips(const Work& work, const Product& job, int64_t vectors) {
  if constexpr (Vectors > 1) {
    if (vectors < Vectors) return multiplyStrips<Vectors - 1>(work, job, vectors);
  }
  constexpr int kRows = product::rowsFor(Vectors) >= kStrip ? kStrip : kStrip / 2;
  constexpr int64_t kSumStride = kLanes == kPanelFilters ? kTilePixels * kPanelFilters : kLanes;
  const int64_t taps = work.taps;
  const int64_t fetched = job.channels * taps / (work.strips * kStrip / kRows);
  const float* next = job.next->lanes.data();
  for (int64_t pixel = 0; pixel < work.strips * kStrip; pixel += kRows) {
    for (int64_t i = 0; i < fetched; ++i, next += kPanelFilters) {
      FERRULE_EACH (v, (Vectors * kLanes + kPanelFilters - 1) / kPanelFilters)
        __builtin_prefetch(next + v * job.weights.vectorStride, 0, 2);
    }
    Vector sums[kRows * Vectors];
    const auto sumAt = [&](int i) {
      return job.sums + (pixel + i / Vectors) * kPanelFilters + i % Vectors * kSumStride;
    };
    if (job.biases != nullptr) {
      FERRULE_EACH (i, kRows * Vectors) sums[i] = loadFloats(job.biases + i % Vectors * kLanes);
    } else {
      FERRULE_EACH (i, kRows * Vectors) sums[i] = loadFloats(sumAt(i));
    }
    product::PanelWeights weights = job.weights;
    const float* first = job.samples + pixel / kStrip * taps * kTapFloats + pixel % kStrip * kSliceDepth;
    for (const float* channel = first; channel != first + job.channels; ++channel) {
      const float* at = channel;
      do {
        product::multiplyStep<kRows, Vectors, 1>(sums, weights, [&](int i) { return at + i * kSliceDepth; });
        at += kTapFloats;
      } while (at != channel + taps * kTapFloats);
    }
    FERRULE_EACH (i, kRows * Vectors) storeFloats(sums[i], sumAt(i));
  }
}

PanelRow biasesOf(const ConvTile& tile, int64_t first, int64_t filters) {
  PanelRow biases{};
  const plugin::TensorView bias = tile.call.input(tile.style.positions.bias);
  if (bias) convert(FloatPointer(bias) + first, filters, biases.lanes.data());
  return biases;
}

void writeFilters(const ConvTile& tile, const PanelRow* sums, int64_t first, int64_t filters) {
  Pixels(tile.call.output(0))
      .write(sums->lanes.data(), kPanelFilters, tile.image, first, filters, tile.firstPixel, tile.pixels);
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
  const int64_t panelRows = groupChannels * work.taps;
  constexpr int64_t kAtOnce = product::kPanelVectors * kLanes;
  for (int64_t filter = 0; filter < groupFilters; filter += kAtOnce) {
    const int64_t filters = std::min(kAtOnce, groupFilters - filter);
    const int64_t panel = filter / kPanelFilters;
    std::array<float, kAtOnce> biases{};
    const plugin::TensorView bias = tile.call.input(tile.style.positions.bias);
    if (bias && done == 0) convert(FloatPointer(bias) + (group * groupFilters + filter), filters, biases.data());
    const PanelRow* weights = tile.weights + (group * panels + panel) * panelRows + done * work.taps;
    const int64_t nextPanel = filter + kAtOnce < groupFilters ? (filter + kAtOnce) / kPanelFilters : panel;
    const Product job{work.samples + first % kSliceDepth,
                      end - first,
                      {&weights->lanes[filter % kPanelFilters], panelRows * kPanelFilters},
                      done == 0 ? biases.data() : nullptr,
                      &work.sums[panel * kTilePixels].lanes[filter % kPanelFilters],
                      weights + (nextPanel - panel) * panelRows};
    multiplyStrips(work, job, ceilDiv(filters, kLanes));
  }
  for (int64_t filter = 0; end % groupChannels == 0 && filter < groupFilters; filter += kPanelFilters)
    writeFilters(tile, work.sums + filter / kPanelFilters * kTilePixels, group * groupFilters + filter,
                 std::min(kPanelFilters, groupFilters - filter));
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
