// Each source row that is needed is resampled across once, and an output row blends two of those. Where packed images
// shrink no row is needed twice, so both steps are one loop. Two neighbouring pixels are one 8-byte load, at any ratio.
#include "letterbox_rows.hpp"

#include <hwy/cache_control.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "letterbox_common.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "letterbox/letterbox_rows.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

#include "common/pieces-inl.h"
#include "common/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::ops::HWY_NAMESPACE {
namespace {

using Shorts = hn::Repartition<int16_t, Floats>;
using Bytes = hn::Repartition<uint8_t, Floats>;
using Words = hn::RebindToUnsigned<Floats>;

struct Pixels {
  Vector channel[3];
};

template <int Byte>
HWY_INLINE Vector byteOf(hn::Vec<Words> words) {
  const auto shifted = hn::ShiftRight<8 * Byte>(words);
  const auto bits = Byte == 3 ? shifted : hn::And(shifted, hn::Set(Words(), 255));
  return hn::ConvertTo(Floats(), hn::BitCast(Ints(), bits));
}

HWY_INLINE Vector plus(Vector sum, Vector values, float gain) {
  return hn::MulAdd(values, hn::Set(Floats(), gain), sum);
}

HWY_INLINE uint64_t twoBytes(const uint8_t* bytes) {
  uint16_t value = 0;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

/// Blends a vector's worth of pairs of packed pixels, times TAP_STEPS.
HWY_INLINE Pixels blendPacked(const uint8_t* row, const int32_t* columns, const int16_t* weights) {
  const Bytes bytes;
  const Words words;
  constexpr uint8_t kNone = 0x80;
  const auto redGreen =
      hn::Dup128VecFromValues(bytes, 0, kNone, 3, kNone, 8, kNone, 11, kNone, 1, kNone, 4, kNone, 9, kNone, 12, kNone);
  const auto blues = hn::Dup128VecFromValues(bytes, 2, kNone, 5, kNone, 10, kNone, 13, kNone, 0, 0, 0, 0, 0, 0, 0, 0);
  const auto first = loadPieces<8, 2>(bytes, row, columns);
  const auto second = loadPieces<8, 2>(bytes, row, columns + 1);
  const auto pick = [&](auto pairs, auto which)
                        HWY_ATTR { return hn::BitCast(words, hn::TableLookupBytesOr0(pairs, which)); };
  const auto weight = hn::LoadU(Shorts(), weights);
  const auto sum = [&](auto pairs) HWY_ATTR {
    return hn::ConvertTo(Floats(), hn::WidenMulPairwiseAdd(Ints(), hn::BitCast(Shorts(), pairs), weight));
  };
  return {sum(hn::InterleaveLower(words, pick(first, redGreen), pick(second, redGreen))),
          sum(hn::InterleaveUpper(words, pick(first, redGreen), pick(second, redGreen))),
          sum(hn::InterleaveLower(words, pick(first, blues), pick(second, blues)))};
}

HWY_INLINE hn::Vec3<Floats> toRgb(const ColorMatrix& color, Vector y, Vector u, Vector v) {
  const Floats d;
  const auto clamp = [&](Vector value) HWY_ATTR { return hn::Clamp(value, hn::Zero(d), hn::Set(d, 255)); };
  const Vector luma = plus(hn::Set(d, -color.lumaOffset * color.lumaGain), y, color.lumaGain);
  u = hn::Sub(u, hn::Set(d, 128));
  v = hn::Sub(v, hn::Set(d, 128));
  return hn::Create3(d, clamp(plus(luma, v, color.redFromV)),
                     clamp(plus(plus(luma, u, color.greenFromU), v, color.greenFromV)),
                     clamp(plus(luma, u, color.blueFromU)));
}

/// Where one channel of an output row goes, and how: `above * aboveGain + below * belowGain + offset`.
struct Target {
  float* row;
  float aboveGain;
  float belowGain;
  float offset;
};

using Targets = std::array<Target, 3>;

/// Writes output rows of one image.
class RowWriter {
 public:
  RowWriter(const LetterboxStyle& style, const LetterboxFit& fit, const LetterboxScratch& scratch,
            const LetterboxBand& band)
      : style_(style), fit_(fit), scratch_(scratch), image_(band.image), pitch_(band.pitch), planes_(band.planes) {
    const int32_t* end = scratch.columns + fit.resizedWidth;
    const auto wide = std::upper_bound<const int32_t*>(scratch.columns, end, 3 * fit.sourceWidth - 8) - scratch.columns;
    wideLoads_ = wide >= kLanes ? wide : 0;
  }

  void write(int y) {
    const bool isInside = y >= fit_.top && y < fit_.top + fit_.resizedHeight;
    const Tap tap = isInside ? tapAt(y - fit_.top, fit_.sourceHeight, fit_.rowSpacing) : Tap{};
    const int start = isInside ? fit_.left : style_.width;
    const int end = isInside ? start + fit_.resizedWidth : start;
    const auto output = [&](int plane) { return planes_ + (int64_t{plane} * style_.height + y) * style_.width; };
    Targets targets;
    for (int plane = 0; plane < 3; ++plane) {
      float* row =
          planes_.isFloat32() ? static_cast<float*>(output(plane).data) : scratch_.results + plane * scratch_.stride;
      const float scale = style_.scale[plane];
      const float pad = (style_.padValue - style_.mean[plane]) * scale;
      fill(row, start, pad);
      fill(row + end, style_.width - end, pad);
      targets[style_.swapRb ? 2 - plane : plane] = {row + start, (1 - tap.weight) * scale / TAP_STEPS,
                                                    tap.weight * scale / TAP_STEPS, -style_.mean[plane] * scale};
    }
    if (isInside && !style_.isNv12 && fit_.resizedHeight <= fit_.sourceHeight) {
      const Tap next = tapAt(y - fit_.top + 1, fit_.sourceHeight, fit_.rowSpacing);
      const uint8_t* ahead = image_ + next.first * pitch_;
      tap.weight != 0 ? resamplePacked<2>(tap.first, ahead, targets) : resamplePacked<1>(tap.first, ahead, targets);
    } else if (isInside) {
      const float* above = resampled(tap.first);
      const float* below = tap.weight != 0 ? resampled(tap.second) : above;
      for (int i = 0; i < 3; ++i) blendDown(above + i * scratch_.stride, below + i * scratch_.stride, targets[i]);
    }
    for (int plane = 0; plane < 3 && !planes_.isFloat32(); ++plane) {
      convert(scratch_.results + plane * scratch_.stride, style_.width, output(plane));
    }
  }

 private:
  static void fill(float* out, int64_t count, float value) {
    int64_t x = 0;
    for (; x + kLanes <= count; x += kLanes) storeFloats(hn::Set(Floats(), value), out + x);
    if (x < count) storeFloats(hn::Set(Floats(), value), out + x, count - x);
  }

  void blendDown(const float* above, const float* below, const Target target) const {
    const auto at = [&](int64_t x) HWY_ATTR {
      return plus(plus(hn::Set(Floats(), target.offset), loadFloats(above + x), target.aboveGain),
                  loadFloats(below + x), target.belowGain);
    };
    const int64_t count = fit_.resizedWidth;
    int64_t x = 0;
    for (; x + kLanes <= count; x += kLanes) storeFloats(at(x), target.row + x);
    if (x < count) storeFloats(at(x), target.row + x, count - x);
  }

  /// Neighbouring source rows take turns in the two places, so that enlarging resamples each of them once.
  const float* resampled(int y) {
    const int64_t stride = scratch_.stride;
    float* row = scratch_.rows + int64_t{y % 2} * 3 * stride;
    if (std::exchange(held_[y % 2], y) == y) return row;
    if (style_.isNv12) {
      resampleNv12(y, row);
    } else {
      resamplePacked<1>(y, image_ + y * pitch_,
                        {{{row, 1, 0, 0}, {row + stride, 1, 0, 0}, {row + 2 * stride, 1, 0, 0}}});
    }
    return row;
  }

  /// Resamples `Rows` rows from `y` on, and meanwhile fetches as many from `ahead` on into the cache.
  template <int Rows>
  HWY_NOINLINE HWY_FLATTEN void resamplePacked(int y, const uint8_t* ahead, const Targets& to) const {
    const int64_t pitch = pitch_;
    const uint8_t* above = image_ + y * pitch;
    const uint8_t* below = opaque(above + pitch);
    const int32_t* columns = scratch_.columns;
    const int16_t* weights = scratch_.weights;
    const bool isFollowed = pitch == 3 * fit_.sourceWidth && pitch >= 8 && y + Rows < fit_.sourceHeight;
    const int64_t wide = isFollowed && fit_.resizedWidth >= kLanes ? fit_.resizedWidth : wideLoads_;
    const auto spread = [&](float Target::* member) HWY_ATTR {
      return Pixels{hn::Set(Floats(), to[0].*member), hn::Set(Floats(), to[1].*member),
                    hn::Set(Floats(), to[2].*member)};
    };
    const Pixels aboveGain = spread(&Target::aboveGain);
    const Pixels belowGain = spread(&Target::belowGain);
    const Pixels offset = spread(&Target::offset);
    float* const rows[]{to[0].row, to[1].row, to[2].row};
    const auto store = [&](const Pixels& upper, const Pixels& lower, int64_t x, size_t count) HWY_ATTR {
      HWY_UNROLL(3)
      for (int i = 0; i < 3; ++i) {
        const Vector sum = hn::MulAdd(upper.channel[i], aboveGain.channel[i], offset.channel[i]);
        storeFloats(Rows == 2 ? hn::MulAdd(lower.channel[i], belowGain.channel[i], sum) : sum, rows[i] + x, count);
      }
    };
    for (int64_t next = 0; next < wide; next += kLanes) {
      const int64_t x = std::min(next, wide - kLanes);
      HWY_UNROLL(2)
      for (int row = 0; row < Rows; ++row) {
        hwy::Prefetch(ahead + row * pitch + columns[x]);
        hwy::Prefetch(ahead + row * pitch + columns[x + kLanes / 2]);
      }
      const Pixels upper = blendPacked(above, columns + x, weights + 2 * x);
      store(upper, Rows == 2 ? blendPacked(below, columns + x, weights + 2 * x) : upper, x, kLanes);
    }
    for (int64_t x = wide; x < fit_.resizedWidth; x += kLanes) {
      const int64_t count = std::min(fit_.resizedWidth - x, kLanes);
      const Pixels upper = blendLast(above, x, count);
      store(upper, Rows == 2 ? blendLast(below, x, count) : upper, x, count);
    }
  }

  /// `blendPacked` for a row's last columns, whose loads could pass the end of the caller's memory.
  HWY_NOINLINE Pixels blendLast(const uint8_t* row, int64_t first, int64_t count) const {
    float sums[3][kLanes]{};
    for (int64_t x = 0; x < count; ++x) {
      const uint8_t* pixel = row + scratch_.columns[first + x];
      const int16_t* weight = scratch_.weights + 2 * (first + x);
      for (int i = 0; i < 3; ++i) {
        sums[i][x] = static_cast<float>(pixel[i] * weight[0] + (weight[1] != 0 ? pixel[i + 3] * weight[1] : 0));
      }
    }
    return {loadFloats(sums[0]), loadFloats(sums[1]), loadFloats(sums[2])};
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
  FloatPointer planes_;
  int64_t wideLoads_;  ///< How many columns can load eight bytes without leaving the row: none, or at least a vector.
  std::array<int, 2> held_{-1, -1};
};

void writeBand(const LetterboxStyle& style, const LetterboxFit& fit, const LetterboxScratch& scratch,
               const LetterboxBand& band) {
  RowWriter writer(style, fit, scratch, band);
  for (int y = band.first; y < band.last; ++y) writer.write(y);
}

}  // namespace
}  // namespace ferrule::ops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::ops {

HWY_EXPORT(writeBand);

void writeLetterboxBand(const LetterboxStyle& style, const LetterboxFit& fit, const LetterboxScratch& scratch,
                        const LetterboxBand& band) {
  HWY_DYNAMIC_DISPATCH(writeBand)(style, fit, scratch, band);
}

}  // namespace ferrule::ops
#endif
