// Each source row that is needed is resampled across once, into three float rows; each output row then blends two of
// those. Neighbouring pixels are fetched with 8-byte loads, which beat gather instructions on most processors and work
// at any ratio.
#include "letterbox_cpu.hpp"

#include <algorithm>
#include <cstring>

#include "letterbox_common.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "letterbox/letterbox_cpu.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

#ifndef FERRULE_LETTERBOX_SCRATCH_
#define FERRULE_LETTERBOX_SCRATCH_
namespace ferrule::ops {

/// One worker's rows, each padded to whole vectors.
struct LetterboxScratch {
  static constexpr int kPadding = 16;
  static constexpr int kWordsPerColumn = 10;

  static int64_t strideFor(int width) { return (int64_t{width} + kPadding - 1) / kPadding * kPadding; }

  LetterboxScratch(std::byte* memory, int width)
      : stride(strideFor(width)),
        pairs(reinterpret_cast<uint64_t*>(memory)),
        columns(reinterpret_cast<int32_t*>(pairs + stride)),
        weights(reinterpret_cast<int16_t*>(columns + stride)),
        rows(reinterpret_cast<float*>(weights + 2 * stride)) {}

  int64_t stride;
  uint64_t* pairs;   ///< The bytes of each output column's two source pixels, where they are collected first.
  int32_t* columns;  ///< Where each pair starts in a source row, in bytes.
  int16_t* weights;  ///< Two for each pair, which add up to TAP_STEPS.
  float* rows;       ///< Two resampled rows of three channels, times TAP_STEPS.
};

}  // namespace ferrule::ops
#endif

HWY_BEFORE_NAMESPACE();
namespace ferrule::ops::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
// Vectors are assembled from their halves, which needs a size that is known here.
using Floats = hn::CappedTag<float, HWY_HAVE_SCALABLE ? 4 : LetterboxScratch::kPadding>;
using Ints = hn::RebindToSigned<Floats>;
using Shorts = hn::Repartition<int16_t, Floats>;
using Bytes = hn::Repartition<uint8_t, Floats>;
using Words = hn::RebindToUnsigned<Floats>;
using Vector = hn::Vec<Floats>;

template <int Byte>
HWY_INLINE Vector byteOf(hn::Vec<Words> words) {
  const auto shifted = hn::ShiftRight<8 * Byte>(words);
  const auto bits = Byte == 3 ? shifted : hn::And(shifted, hn::Set(Words(), 255));
  return hn::ConvertTo(Floats(), hn::BitCast(Ints(), bits));
}

HWY_INLINE Vector blend(Vector a, Vector b, Vector weight) {
  return hn::MulAdd(hn::Sub(b, a), weight, a);
}

HWY_INLINE uint64_t twoBytes(const uint8_t* bytes) {
  uint16_t value = 0;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

/// Each 16 bytes of the result are the 8 at `row + columns[0]` and the 8 at `row + columns[1]`, four columns on.
template <class D>
HWY_INLINE hn::Vec<D> fetchPairs(D d, const uint8_t* row, const int32_t* columns) {
  const hn::Half<D> half;
  if constexpr (HWY_MAX_LANES_D(D) == 16) {
    return hn::Combine(d, hn::LoadU(half, row + columns[1]), hn::LoadU(half, row + columns[0]));
  } else {
    return hn::Combine(d, fetchPairs(half, row, columns + HWY_MAX_LANES_D(D) / 8), fetchPairs(half, row, columns));
  }
}

/// Blends a vector's worth of pairs of packed pixels into three rows.
HWY_INLINE void blendPacked(const uint8_t* row, const int32_t* columns, const int16_t* weights, float* out,
                            int64_t stride) {
  const Bytes bytes;
  const hn::Repartition<uint64_t, Floats> halves;
  constexpr uint8_t kNone = 0x80;
  const auto redGreen =
      hn::Dup128VecFromValues(bytes, 0, kNone, 3, kNone, 8, kNone, 11, kNone, 1, kNone, 4, kNone, 9, kNone, 12, kNone);
  const auto blues = hn::Dup128VecFromValues(bytes, 2, kNone, 5, kNone, 10, kNone, 13, kNone, 0, 0, 0, 0, 0, 0, 0, 0);
  const auto first = fetchPairs(bytes, row, columns);
  const auto second = fetchPairs(bytes, row, columns + 2);
  const auto pick = [&](auto pairs, auto which)
                        HWY_ATTR { return hn::BitCast(halves, hn::TableLookupBytesOr0(pairs, which)); };
  const auto weight = hn::LoadU(Shorts(), weights);
  const auto store = [&](auto pairs, float* to) HWY_ATTR {
    hn::StoreU(hn::ConvertTo(Floats(), hn::WidenMulPairwiseAdd(Ints(), hn::BitCast(Shorts(), pairs), weight)), Floats(),
               to);
  };
  store(hn::InterleaveLower(halves, pick(first, redGreen), pick(second, redGreen)), out);
  store(hn::InterleaveUpper(halves, pick(first, redGreen), pick(second, redGreen)), out + stride);
  store(hn::InterleaveLower(halves, pick(first, blues), pick(second, blues)), out + 2 * stride);
}

HWY_INLINE hn::Vec3<Floats> toRgb(const ColorMatrix& color, Vector y, Vector u, Vector v) {
  const Floats d;
  const auto plus = [&](Vector sum, Vector value, float gain)
                        HWY_ATTR { return hn::MulAdd(value, hn::Set(d, gain), sum); };
  const auto clamp = [&](Vector value) HWY_ATTR { return hn::Clamp(value, hn::Zero(d), hn::Set(d, 255)); };
  const Vector luma = plus(hn::Set(d, -color.lumaOffset * color.lumaGain), y, color.lumaGain);
  u = hn::Sub(u, hn::Set(d, 128));
  v = hn::Sub(v, hn::Set(d, 128));
  return hn::Create3(d, clamp(plus(luma, v, color.redFromV)),
                     clamp(plus(plus(luma, u, color.greenFromU), v, color.greenFromV)),
                     clamp(plus(luma, u, color.blueFromU)));
}

/// Writes output rows of one image.
class RowWriter {
 public:
  RowWriter(const LetterboxStyle& style, const LetterboxFit& fit, const LetterboxScratch& scratch, const uint8_t* image,
            int64_t pitch)
      : style_(style), fit_(fit), scratch_(scratch), image_(image), pitch_(pitch) {
    const int32_t* end = scratch.columns + fit.resizedWidth;
    wideLoads_ = static_cast<int>(std::upper_bound<const int32_t*>(scratch.columns, end, 3 * fit.sourceWidth - 8) -
                                  scratch.columns);
  }

  void write(int y, float* HWY_RESTRICT planes) {
    const bool isInside = y >= fit_.top && y < fit_.top + fit_.resizedHeight;
    const Tap tap = isInside ? tapAt(y - fit_.top, fit_.sourceHeight, fit_.resizedHeight) : Tap{};
    const float* above = isInside ? resampled(tap.first) : nullptr;
    const float* below = isInside && tap.weight != 0 ? resampled(tap.second) : above;
    for (int channel = 0; channel < 3; ++channel) {
      const int plane = style_.swapRb ? 2 - channel : channel;
      float* out = planes + (int64_t{plane} * style_.height + y) * style_.width;
      const int start = isInside ? fit_.left : style_.width;
      const int end = isInside ? start + fit_.resizedWidth : start;
      const float pad = (style_.padValue - style_.mean[plane]) * style_.scale[plane];
      fill(out, start, pad);
      if (isInside)
        blendDown(above + channel * scratch_.stride, below + channel * scratch_.stride, tap.weight, plane, out + start);
      fill(out + end, style_.width - end, pad);
    }
  }

 private:
  static void fill(float* out, size_t count, float value) {
    const Floats d;
    size_t x = 0;
    for (; x + hn::Lanes(d) <= count; x += hn::Lanes(d)) hn::StoreU(hn::Set(d, value), d, out + x);
    if (x < count) hn::StoreN(hn::Set(d, value), d, out + x, count - x);
  }

  void blendDown(const float* above, const float* below, float weight, int plane, float* HWY_RESTRICT out) const {
    const Floats d;
    const Vector mean = hn::Set(d, style_.mean[plane] * TAP_STEPS);
    const Vector scale = hn::Set(d, style_.scale[plane] / TAP_STEPS);
    const auto at = [&](size_t x) HWY_ATTR {
      return hn::Mul(hn::Sub(blend(hn::Load(d, above + x), hn::Load(d, below + x), hn::Set(d, weight)), mean), scale);
    };
    const size_t count = fit_.resizedWidth;
    size_t x = 0;
    for (; x + hn::Lanes(d) <= count; x += hn::Lanes(d)) hn::StoreU(at(x), d, out + x);
    if (x < count) hn::StoreN(at(x), d, out + x, count - x);
  }

  /// Neighbouring source rows take turns in the two places, so that enlarging resamples each of them once.
  const float* resampled(int y) {
    float* row = scratch_.rows + int64_t{y % 2} * 3 * scratch_.stride;
    if (held_[y % 2] != y) style_.isNv12 ? resampleNv12(y, row) : resamplePacked(y, row);
    held_[y % 2] = y;
    return row;
  }

  void resamplePacked(int y, float* HWY_RESTRICT out) const {
    const uint8_t* row = image_ + y * pitch_;
    const LetterboxScratch scratch = scratch_;
    const size_t lanes = hn::Lanes(Floats());
    size_t x = 0;
    for (const size_t wide = wideLoads_; wide >= lanes && x < wide; x += lanes) {
      x = std::min(x, wide - lanes);
      blendPacked(row, scratch.columns + x, scratch.weights + 2 * x, out + x, scratch.stride);
    }
    // The last columns would load bytes past the row, which may be the end of the caller's memory.
    for (const size_t count = fit_.resizedWidth; x < count; ++x) {
      const uint8_t* pixel = row + scratch.columns[x];
      const int16_t* weight = scratch.weights + 2 * x;
      for (int channel = 0; channel < 3; ++channel) {
        const int next = weight[1] != 0 ? pixel[channel + 3] : 0;
        out[channel * scratch.stride + x] = static_cast<float>(pixel[channel] * weight[0] + next * weight[1]);
      }
    }
  }

  void resampleNv12(int y, float* HWY_RESTRICT out) const {
    const uint8_t* luma = image_ + y * pitch_;
    const uint8_t* chroma = image_ + (fit_.sourceHeight + y / 2) * pitch_;
    uint64_t* pairs = scratch_.pairs;
    for (int x = 0, count = fit_.resizedWidth; x < count; ++x) {
      const int32_t column = scratch_.columns[x];
      pairs[x] = twoBytes(luma + column) | twoBytes(chroma + (column & ~1)) << 16 |
                 twoBytes(chroma + ((column + 1) & ~1)) << 32;
    }
    const Floats d;
    const ColorMatrix color = style_.color;
    const LetterboxScratch scratch = scratch_;
    for (size_t x = 0, count = fit_.resizedWidth; x < count; x += hn::Lanes(d)) {
      hn::Vec<Words> low;
      hn::Vec<Words> high;
      hn::LoadInterleaved2(Words(), reinterpret_cast<const uint32_t*>(pairs + x), low, high);
      const auto weights = hn::BitCast(Ints(), hn::Load(Shorts(), scratch.weights + 2 * x));
      const Vector nextWeight = hn::ConvertTo(d, hn::ShiftRight<16>(weights));
      const Vector ownWeight = hn::Sub(hn::Set(d, TAP_STEPS), nextWeight);
      const auto own = toRgb(color, byteOf<0>(low), byteOf<2>(low), byteOf<3>(low));
      const auto next = toRgb(color, byteOf<1>(low), byteOf<0>(high), byteOf<1>(high));
      const auto mix = [&](Vector a, Vector b) HWY_ATTR { return hn::MulAdd(a, ownWeight, hn::Mul(b, nextWeight)); };
      hn::Store(mix(hn::Get3<0>(own), hn::Get3<0>(next)), d, out + x);
      hn::Store(mix(hn::Get3<1>(own), hn::Get3<1>(next)), d, out + scratch.stride + x);
      hn::Store(mix(hn::Get3<2>(own), hn::Get3<2>(next)), d, out + 2 * scratch.stride + x);
    }
  }

  const LetterboxStyle& style_;
  const LetterboxFit& fit_;
  const LetterboxScratch& scratch_;
  const uint8_t* image_;
  int64_t pitch_;
  int wideLoads_;  ///< How many columns can load eight bytes without leaving the row.
  std::array<int, 2> held_{-1, -1};
};

void writeBand(const LetterboxStyle& style, const LetterboxFit& fit, const LetterboxScratch& scratch,
               const uint8_t* image, int64_t pitch, int first, int last, float* planes) {
  RowWriter writer(style, fit, scratch, image, pitch);
  for (int y = first; y < last; ++y) writer.write(y, planes);
}

}  // namespace
}  // namespace ferrule::ops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::ops {
namespace {

HWY_EXPORT(writeBand);

/// Small enough to balance the threads, and large enough to be worth handing over.
constexpr int kPixelsPerTask = 8192;

void findColumns(const LetterboxStyle& style, const LetterboxFit& fit, const LetterboxScratch& scratch) {
  for (int x = 0; x < fit.resizedWidth; ++x) {
    const Tap tap = tapAt(x, fit.sourceWidth, fit.resizedWidth);
    // NV12 always fetches two lumas, so the row's last pixel is the second of a pair.
    const bool isLast = style.isNv12 && tap.first == fit.sourceWidth - 1;
    scratch.columns[x] = style.isNv12 ? tap.first - (isLast ? 1 : 0) : 3 * tap.first;
    const int next = isLast ? TAP_STEPS : static_cast<int>(tap.weight * TAP_STEPS);
    scratch.weights[2 * int64_t{x}] = static_cast<int16_t>(TAP_STEPS - next);
    scratch.weights[2 * int64_t{x} + 1] = static_cast<int16_t>(next);
  }
}

}  // namespace

int64_t letterboxScratchBytes(int width) {
  return LetterboxScratch::strideFor(width) * LetterboxScratch::kWordsPerColumn * 4;
}

void letterboxOnCpu(const plugin::Call& call, const LetterboxStyle& style, const LetterboxFit& fit) {
  const plugin::TensorView images = call.input(0);
  auto* placement = call.output(1).data<float>();
  for (int64_t i = 0; i < images.dim(0); ++i) {
    *placement++ = fitRatio(fit.sourceHeight, fit.sourceWidth, style.height, style.width);
    *placement++ = static_cast<float>(fit.left);
    *placement++ = static_cast<float>(fit.top);
  }

  const LetterboxScratch first(call.workspace(), style.width);
  findColumns(style, fit, first);
  const int bandRows = std::max(kPixelsPerTask / style.width, 8);
  const int bands = (style.height + bandRows - 1) / bandRows;
  call.parallelFor(images.dim(0) * bands, [&](int64_t task, int worker) {
    LetterboxScratch scratch(call.workspace() + worker * letterboxScratchBytes(style.width), style.width);
    scratch.columns = first.columns;
    scratch.weights = first.weights;
    const int64_t image = task / bands;
    const int top = static_cast<int>(task % bands) * bandRows;
    HWY_DYNAMIC_DISPATCH(writeBand)
    (style, fit, scratch, images.data<uint8_t>() + image * images.stride(0), images.stride(1), top,
     std::min(top + bandRows, style.height), call.output(0).data<float>() + image * 3 * style.height * style.width);
  });
}

}  // namespace ferrule::ops
#endif
