// A convolution that is depthwise, or has small groups, on a vector of channels at a time. A tile is some outputs of
// one row, which share the loads of their inputs.
#include <array>
#include <cstdint>
#include <span>

#include "cpu/convolution.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/depthwise.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include "cpu/finish-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::dense::HWY_NAMESPACE {
namespace {

/// The rows of a band go by for each tile and each vector of channels, so that they find their inputs in the first
/// cache.
constexpr int64_t kBandRows = 8;

/// What the tiles of one output row share.
struct OutputRow {
  const float* inputs;  ///< Column 0 of the first input row that is within the image.
  int64_t firstTap;     ///< That row's.
  int64_t inputRows;
  int64_t firstPixel;
};

struct Band {
  const ConvolutionWork& work;
  const Finisher& finisher;
  std::span<const OutputRow> rows;
};

/// Adds one row of taps, whose weights are `tapStride` apart. `Taps` and `Stride` are those along it; 0 stands for any.
/// `read(address, column)` gives the inputs, with columns counted from the tile's first.
template <int Outputs, int Taps, int Stride, class Read>
HWY_INLINE void addRow(Vector (&sums)[Outputs], const Sliding& columns, const float* inputs, int64_t pitch,
                       const float* weights, int64_t tapStride, const Read& read) {
  if constexpr (Taps == 0) {
    for (int64_t tap = 0; tap < columns.taps; ++tap) {
      const int64_t first = tap * columns.dilation;
      const float* pixel = inputs + first * pitch;
      FERRULE_EACH (i, Outputs) {
        const Vector input = read(walk(pixel, columns.stride * pitch), first + i * columns.stride);
        sums[i] = hn::MulAdd(input, load(weights + tap * tapStride), sums[i]);
      }
    }
  } else {
    Vector line[Taps];
    FERRULE_EACH (tap, Taps) line[tap] = load(weights + tap * tapStride);
    FERRULE_EACH (at, (Outputs - 1) * Stride + Taps) {
      const Vector input = read(walk(inputs, pitch), at);
      FERRULE_EACH (i, Outputs) {
        if (const int tap = at - i * Stride; tap >= 0 && tap < Taps) sums[i] = hn::MulAdd(input, line[tap], sums[i]);
      }
    }
  }
}

template <int Outputs, int Taps, int Stride, bool HasGroups, class Read>
HWY_INLINE void convolveVector(const Band& band, int64_t column, int64_t channel, int64_t lanes, const Read& read) {
  const ConvolutionWork& work = band.work;
  const Images& x = work.x;
  const int64_t members = HasGroups ? work.filters.shape().channels : 1;
  const int64_t rowWeights = (Taps != 0 ? Taps : work.columns.taps) * members * kBlock;
  const int64_t rowStep = work.rows.dilation * x.rowStride;
  const int64_t ring = x.ringRows * x.rowStride;
  const int64_t pitch = x.columnStride;
  const int64_t offset = work.columns.start(column) * pitch + (channel & -members);
  const float* ringEnd = x.data + ring + offset;
  const float* filter = work.filters.filter(0, channel);
  const float* bias = work.filters.bias(0) + channel;
  const auto groupStarts = hn::And(hn::Iota(Ints32(), 0), hn::Set(Ints32(), static_cast<int32_t>(-members)));
  for (const OutputRow& row : band.rows) {
    const float* weights = filter + row.firstTap * rowWeights;
    const float* inputs = row.inputs + offset;
    Vector sums[Outputs];
    FERRULE_EACH (i, Outputs) sums[i] = load(bias);
    for (int64_t left = row.inputRows; left > 0; --left, weights += rowWeights) {
      if constexpr (!HasGroups) addRow<Outputs, Taps, Stride>(sums, work.columns, inputs, pitch, weights, kBlock, read);
      // Each lane takes one channel of its group after the other.
      for (int32_t member = 0; HasGroups && member < members; ++member) {
        const auto sources = hn::IndicesFromVec(Floats(), hn::Add(groupStarts, hn::Set(Ints32(), member % kLanes)));
        const auto readMember = [&](const float* pixel, int64_t at)
                                    FERRULE_INLINED { return hn::TableLookupLanes(read(pixel, at), sources); };
        addRow<Outputs, Taps, Stride>(sums, work.columns, inputs + member / kLanes * kLanes, pitch,
                                      weights + member * kBlock, members * kBlock, readMember);
      }
      inputs += rowStep;
      if (inputs >= ringEnd) inputs -= ring;
    }
    finish<Outputs, 1>(band.finisher, sums, PixelGrid<Outputs>{row.firstPixel + column, work.y.width - column}, channel,
                       lanes);
  }
}

template <int Outputs, int Taps, int Stride, bool HasGroups = false>
void convolveBand(const Band& band) {
  const ConvolutionWork& work = band.work;
  const int64_t channels = work.y.channels;
  const auto width = static_cast<uint64_t>(work.x.width);
  for (int64_t column = 0; column < work.y.width; column += Outputs) {
    const int64_t start = work.columns.start(column);
    int64_t channel = 0;
    if (start >= 0 && start + work.columns.span(Outputs) <= work.x.width) {
      const auto read = [](const float* pixel, int64_t /*at*/) HWY_ATTR { return load(pixel); };
      for (; channel + kLanes <= channels; channel += kLanes)
        convolveVector<Outputs, Taps, Stride, HasGroups>(band, column, channel, kLanes, read);
    }
    for (; channel < channels; channel += kLanes) {
      const int64_t lanes = channels - channel;
      const auto read = [&](const float* pixel, int64_t at) HWY_ATTR {
        return static_cast<uint64_t>(start + at) < width ? load(pixel, lanes) : zeros();
      };
      convolveVector<Outputs, Taps, Stride, HasGroups>(band, column, channel, lanes, read);
    }
  }
}

using BandConvolver = void (*)(const Band&);

/// Maps are mostly a multiple of 7 or 10 wide.
template <int Taps, int Stride>
BandConvolver convolverFor(int64_t width) {
  const auto waste = [&](int64_t outputs) { return ceilDiv(width, outputs) * (outputs + 1); };
  return waste(7) < waste(10) ? convolveBand<7, Taps, Stride> : convolveBand<10, Taps, Stride>;
}

BandConvolver convolverFor(const Sliding& columns, int64_t width, bool hasGroups) {
  const auto is = [&](int64_t taps, int64_t stride) {
    return columns.taps == taps && columns.stride == stride && columns.dilation == 1;
  };
  if (hasGroups && is(3, 1)) return convolveBand<7, 3, 1, true>;
  if (hasGroups) return is(3, 2) ? convolveBand<7, 3, 2, true> : convolveBand<8, 0, 0, true>;
  if (is(3, 1)) return convolverFor<3, 1>(width);
  if (is(3, 2)) return convolverFor<3, 2>(width);
  if (is(5, 1)) return convolverFor<5, 1>(width);
  if (is(5, 2)) return convolveBand<7, 5, 2>;
  if (is(7, 1)) return convolveBand<7, 7, 1>;
  return convolveBand<8, 0, 0>;
}

void convolveRowsDepthwiseHere(const ConvolutionWork& work, Share rows) {
  const Images& y = work.y;
  const Finisher finisher(work);
  const BandConvolver convolver = convolverFor(work.columns, y.width, work.filters.shape().channels > 1);
  std::array<OutputRow, kBandRows> band;
  for (int64_t row = rows.first; row < rows.end;) {
    size_t count = 0;
    for (; count < band.size() && row < rows.end; ++row) {
      const auto [first, end] = work.rows.tapsWithin(row % y.height, work.x.height);
      const float* inputs =
          work.x.pixel(row / y.height, work.rows.start(row % y.height) + first * work.rows.dilation, 0);
      band[count++] = {inputs, first, end - first, row * y.width};
    }
    convolver({work, finisher, std::span(band).first(count)});
  }
}

}  // namespace
}  // namespace ferrule::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::dense {

HWY_EXPORT(convolveRowsDepthwiseHere);

void convolveRowsDepthwise(const ConvolutionWork& work, Share rows) {
  HWY_DYNAMIC_DISPATCH(convolveRowsDepthwiseHere)(work, rows);
}

void convolveDepthwise(const plugin::Call& call, const ConvolutionWork& work) {
  const int64_t cycles =
      ceilDiv(work.y.channels, kBlock) * (work.filters.shape().taps * work.filters.shape().channels / 2 + 4);
  shareRows(call, work.y, cycles, [&](Share rows) { convolveRowsDepthwise(work, rows); });
}

}  // namespace ferrule::dense
#endif
