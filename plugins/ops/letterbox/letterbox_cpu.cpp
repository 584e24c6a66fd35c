// Each source row that is needed is resampled across once, into three float rows; each output row then blends two of
// those. Neighbouring pixels are fetched with scalar loads, which beat gather instructions on most processors and work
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
        weights(reinterpret_cast<float*>(columns + stride)),
        rows(weights + stride) {}

  int64_t stride;
  uint64_t* pairs;   ///< The bytes of each output column's two source pixels.
  int32_t* columns;  ///< Where each pair starts in a source row, in bytes.
  float* weights;
  float* rows;  ///< Two resampled rows of three channels.
};

}  // namespace ferrule::ops
#endif

HWY_BEFORE_NAMESPACE();
namespace ferrule::ops::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::CappedTag<float, LetterboxScratch::kPadding>;
using Words = hn::RebindToUnsigned<Floats>;
using Vector = hn::Vec<Floats>;

template <int Byte>
HWY_INLINE Vector byteOf(hn::Vec<Words> words) {
  const auto shifted = hn::ShiftRight<8 * Byte>(words);
  const auto bits = Byte == 3 ? shifted : hn::And(shifted, hn::Set(Words(), 255));
  return hn::ConvertTo(Floats(), hn::BitCast(hn::RebindToSigned<Floats>(), bits));
}

HWY_INLINE Vector blend(Vector a, Vector b, Vector weight) {
  return hn::MulAdd(hn::Sub(b, a), weight, a);
}

template <class T>
HWY_INLINE uint64_t loadAs(const uint8_t* bytes) {
  T value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

HWY_INLINE void toRgb(const ColorMatrix& color, Vector y, Vector u, Vector v, Vector& red, Vector& green,
                      Vector& blue) {
  const Floats d;
  const Vector luma = hn::Mul(hn::Sub(y, hn::Set(d, color.lumaOffset)), hn::Set(d, color.lumaGain));
  u = hn::Sub(u, hn::Set(d, 128));
  v = hn::Sub(v, hn::Set(d, 128));
  red = hn::MulAdd(v, hn::Set(d, color.redFromV), luma);
  green = hn::MulAdd(v, hn::Set(d, color.greenFromV), hn::MulAdd(u, hn::Set(d, color.greenFromU), luma));
  blue = hn::MulAdd(u, hn::Set(d, color.blueFromU), luma);
  for (Vector* channel : {&red, &green, &blue}) *channel = hn::Clamp(*channel, hn::Zero(d), hn::Set(d, 255));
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
    const Vector mean = hn::Set(d, style_.mean[plane]);
    const Vector scale = hn::Set(d, style_.scale[plane]);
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
    uint64_t* HWY_RESTRICT pairs = scratch_.pairs;
    const int32_t* columns = scratch_.columns;
    const int wide = wideLoads_;
    HWY_UNROLL(8)
    for (int x = 0; x < wide; ++x) pairs[x] = loadAs<uint64_t>(row + columns[x]);
    for (int x = wide; x < fit_.resizedWidth; ++x) {
      pairs[x] = 0;
      std::memcpy(&pairs[x], row + columns[x], 3 * fit_.sourceWidth - columns[x]);
    }
    forEachVector(out, [](auto low, auto high, Vector weight, Vector& red, Vector& green, Vector& blue) HWY_ATTR {
      red = blend(byteOf<0>(low), byteOf<3>(low), weight);
      green = blend(byteOf<1>(low), byteOf<0>(high), weight);
      blue = blend(byteOf<2>(low), byteOf<1>(high), weight);
    });
  }

  void resampleNv12(int y, float* HWY_RESTRICT out) const {
    const uint8_t* luma = image_ + y * pitch_;
    const uint8_t* chroma = image_ + (fit_.sourceHeight + y / 2) * pitch_;
    uint64_t* HWY_RESTRICT pairs = scratch_.pairs;
    for (int x = 0, count = fit_.resizedWidth; x < count; ++x) {
      const int32_t column = scratch_.columns[x];
      pairs[x] = loadAs<uint16_t>(luma + column) | loadAs<uint16_t>(chroma + (column & ~1)) << 16 |
                 loadAs<uint16_t>(chroma + ((column + 1) & ~1)) << 32;
    }
    forEachVector(out, [color = style_.color](auto low, auto high, Vector weight, Vector& red, Vector& green,
                                              Vector& blue) HWY_ATTR {
      Vector nextRed;
      Vector nextGreen;
      Vector nextBlue;
      toRgb(color, byteOf<0>(low), byteOf<2>(low), byteOf<3>(low), red, green, blue);
      toRgb(color, byteOf<1>(low), byteOf<0>(high), byteOf<1>(high), nextRed, nextGreen, nextBlue);
      red = blend(red, nextRed, weight);
      green = blend(green, nextGreen, weight);
      blue = blend(blue, nextBlue, weight);
    });
  }

  /// Turns the fetched pairs into three rows. `decode` is given each pair's first four bytes and its last four.
  template <class Decode>
  HWY_INLINE void forEachVector(float* HWY_RESTRICT out, const Decode& decode) const {
    const Floats d;
    const LetterboxScratch scratch = scratch_;
    for (size_t x = 0, count = fit_.resizedWidth; x < count; x += hn::Lanes(d)) {
      hn::Vec<Words> low;
      hn::Vec<Words> high;
      hn::LoadInterleaved2(Words(), reinterpret_cast<const uint32_t*>(scratch.pairs + x), low, high);
      Vector red;
      Vector green;
      Vector blue;
      decode(low, high, hn::Load(d, scratch.weights + x), red, green, blue);
      hn::Store(red, d, out + x);
      hn::Store(green, d, out + scratch.stride + x);
      hn::Store(blue, d, out + 2 * scratch.stride + x);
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
    scratch.weights[x] = isLast ? 1 : tap.weight;
  }
  std::fill(scratch.weights + fit.resizedWidth, scratch.weights + scratch.stride, 0.0F);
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
