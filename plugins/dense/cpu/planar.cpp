// A network's first convolution, whose input is planar and has few channels. The windows of a tile are a constant
// distance apart in the image itself, so that one address serves them all. Only a tile that reaches into the padding is
// copied.
#include <array>

#include "cpu/convolution.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/planar.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include "cpu/blocks-inl.h"
#include "cpu/finish-inl.h"
#include "cpu/panels-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::dense::HWY_NAMESPACE {
namespace {

constexpr int64_t kPatchWidth = 48;

class PlanarConvolution {
 public:
  explicit PlanarConvolution(const ConvolutionWork& work)
      : work_(work), x_(work.x), finisher_(work), depth_(work.filters.shape().taps * x_.channels) {
    size_t step = 0;
    for (int64_t row = 0; row < work.rows.taps; ++row) {
      for (int64_t column = 0; column < work.columns.taps; ++column) {
        for (int64_t channel = 0; channel < x_.channels; ++channel, ++step) {
          inImage_[step] = row * x_.rowStride + channel * x_.channelStride + column;
          inPatch_[step] = (row * x_.channels + channel) * kPatchWidth + column;
        }
      }
    }
  }

  template <int Stride, int Vectors = kPanelVectors>
  HWY_NOINLINE void convolveRow(int64_t row, const Panel& panel) {
    if constexpr (Vectors > 1) {
      if (panel.vectors < Vectors) return convolveRow<Stride, Vectors - 1>(row, panel);
    }
    constexpr int kRows = Vectors == 1 && kRegisters == 32 ? 16 : rowsFor(Vectors);
    const int64_t image = row / work_.y.height;
    const int64_t top = work_.rows.start(row % work_.y.height);
    const int64_t width = work_.y.width;
    const int64_t span = work_.columns.span(kRows);
    const bool hasAllRows = top >= 0 && top + work_.rows.taps <= x_.height;
    const float* bias = work_.filters.bias(0) + panel.first;
    const PanelWeights firstWeights = weightsOf(work_.filters, 0, panel, 0);
    for (int64_t column = 0; column < width; column += kRows) {
      const int64_t left = work_.columns.start(column);
      const bool isInside = hasAllRows && left >= 0 && left + span <= x_.width;
      const float* window = isInside ? x_.pixel(image, top, left) : copyPatch(image, top, left);
      const int64_t* offset = isInside ? inImage_.data() : inPatch_.data();
      if (panel.first == 0) fetchNextRows(image, top, left, kRows * Stride);
      Vector sums[kRows * Vectors];
      FERRULE_EACH (i, kRows * Vectors) sums[i] = load(bias + i % Vectors * kLanes);
      PanelWeights weights = firstWeights;
      const int64_t* end = offset + depth_;
      do {
        const float* at = window + *offset;
        multiplyStep<kRows, Vectors, 1>(sums, weights, [&](int i) { return at + i * Stride; });
      } while (++offset != end);
      finish<kRows, Vectors>(finisher_, sums, PixelGrid<kRows>{row * width + column, width - column}, panel.first,
                             panel.lastLanes());
    }
  }

 private:
  static constexpr int64_t kMostDepth = kMostPlanarTaps * kMostPlanarTaps * kFewChannels;

  /// Fetches what the next output row needs beyond this one, below a tile.
  HWY_INLINE void fetchNextRows(int64_t image, int64_t top, int64_t left, int64_t count) const {
    const float* line = x_.pixel(image, top + work_.rows.taps, left);
    for (int64_t row = 0; row < work_.rows.stride; ++row, line += x_.rowStride) {
      for (int64_t channel = 0; channel < x_.channels; ++channel) {
        for (int64_t i = 0; i < count; i += kBlock) __builtin_prefetch(line + channel * x_.channelStride + i, 0, 2);
      }
    }
  }

  HWY_NOINLINE const float* copyPatch(int64_t image, int64_t top, int64_t left) {
    const int64_t first = std::clamp<int64_t>(-left, 0, kPatchWidth);
    const int64_t end = std::clamp<int64_t>(x_.width - left, first, kPatchWidth);
    float* to = patch_.data();
    for (int64_t row = top; row < top + work_.rows.taps; ++row) {
      for (int64_t channel = 0; channel < x_.channels; ++channel, to += kPatchWidth) {
        fillRun(0, to, kPatchWidth);
        if (row >= 0 && row < x_.height)
          copyRun(x_.pixel(image, row, left + first) + channel * x_.channelStride, to + first, end - first);
      }
    }
    return patch_.data();
  }

  const ConvolutionWork& work_;
  const Images& x_;
  Finisher finisher_;
  int64_t depth_;
  /// Where each step's input is, from a window's start.
  std::array<int64_t, kMostDepth> inImage_;
  std::array<int64_t, kMostDepth> inPatch_;
  alignas(64) std::array<float, kMostPlanarTaps * kFewChannels * kPatchWidth> patch_;
};

void convolveRowsOfPlanesHere(const ConvolutionWork& work, Share rows) {
  PlanarConvolution convolution(work);
  const Panels panels(work.filters);
  for (int64_t row = rows.first; row < rows.end; ++row) {
    for (int64_t index = 0; index < panels.count(); ++index) {
      if (work.columns.stride == 1) {
        convolution.convolveRow<1>(row, panels[index]);
      } else {
        convolution.convolveRow<2>(row, panels[index]);
      }
    }
  }
}

}  // namespace
}  // namespace ferrule::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::dense {

HWY_EXPORT(convolveRowsOfPlanesHere);

bool suitsPlanar(const ConvolutionWork& work) {
  const auto isPlain = [](const Sliding& axis) { return axis.taps <= kMostPlanarTaps && axis.dilation == 1; };
  const Images& x = work.x;
  return x.channels <= kFewChannels && x.columnStride == 1 && x.ringRows == 0 && work.filters.shape().groups == 1 &&
         isPlain(work.rows) && isPlain(work.columns) && work.columns.stride <= 2 && work.y.width >= kBlock;
}

void convolveRowsOfPlanes(const ConvolutionWork& work, Share rows) {
  HWY_DYNAMIC_DISPATCH(convolveRowsOfPlanesHere)(work, rows);
}

}  // namespace ferrule::dense
#endif
