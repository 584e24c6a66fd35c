#include "layout.hpp"

#include <algorithm>
#include <array>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "common/layout.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

#include "vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::ops::HWY_NAMESPACE {
namespace {

template <class Half>
void widen(const Half* from, int64_t count, float* to) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) hn::StoreU(loadFloats(from + i), Floats(), to + i);
  if (i < count) hn::StoreN(loadFloats(from + i, count - i), Floats(), to + i, count - i);
}

template <class Half>
void narrow(const float* from, int64_t count, Half* to) {
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) storeFloats(loadFloats(from + i), to + i);
  if (i < count) storeFloats(loadFloats(from + i, count - i), to + i, count - i);
}

void convertElements(FloatPointer from, int64_t count, FloatPointer to) {
  const auto* source = static_cast<const float*>(from.data);
  auto* target = static_cast<float*>(to.data);
  if (from.type == DataType::kFloat16) return widen(static_cast<const hwy::float16_t*>(from.data), count, target);
  if (from.type == DataType::kBFloat16) return widen(static_cast<const hwy::bfloat16_t*>(from.data), count, target);
  if (to.type == DataType::kFloat16) return narrow(source, count, static_cast<hwy::float16_t*>(to.data));
  if (to.type == DataType::kBFloat16) return narrow(source, count, static_cast<hwy::bfloat16_t*>(to.data));
  std::copy_n(source, count, target);
}

/// Four floats from every fourth row. The loads move data between a vector's 128-bit blocks, which shuffles do slowly.
template <class Tag>
HWY_INLINE hn::Vec<Tag> loadBlocks(Tag tag, const float* from, int64_t stride) {
  if constexpr (hn::MaxLanes(Tag()) == 4) {
    return hn::LoadU(tag, from);
  } else {
    const hn::Half<Tag> half;
    return hn::Combine(tag, loadBlocks(half, from + hn::MaxLanes(half) * stride, stride),
                       loadBlocks(half, from, stride));
  }
}

/// Four columns of as many rows as a vector has lanes.
template <class Tag>
HWY_INLINE void transposeStrip(Tag tag, const float* from, int64_t fromStride, float* to, int64_t toStride) {
  const auto a = loadBlocks(tag, from, fromStride);
  const auto b = loadBlocks(tag, from + fromStride, fromStride);
  const auto c = loadBlocks(tag, from + 2 * fromStride, fromStride);
  const auto d = loadBlocks(tag, from + 3 * fromStride, fromStride);
  const auto lowerEven = hn::InterleaveLower(tag, a, c);
  const auto lowerOdd = hn::InterleaveLower(tag, b, d);
  const auto upperEven = hn::InterleaveUpper(tag, a, c);
  const auto upperOdd = hn::InterleaveUpper(tag, b, d);
  hn::StoreU(hn::InterleaveLower(tag, lowerEven, lowerOdd), tag, to);
  hn::StoreU(hn::InterleaveUpper(tag, lowerEven, lowerOdd), tag, to + toStride);
  hn::StoreU(hn::InterleaveLower(tag, upperEven, upperOdd), tag, to + 2 * toStride);
  hn::StoreU(hn::InterleaveUpper(tag, upperEven, upperOdd), tag, to + 3 * toStride);
}

/// Goes along the longer side first, which is that of the planes: with many of them in hand at once, planes whose size
/// is a power of two would push each other out of the cache. The last strips overlap those before them.
template <class Tag>
HWY_NOINLINE void transposeStrips(Tag tag, const float* from, int64_t fromStride, int64_t rows, int64_t columns,
                                  float* to, int64_t toStride) {
  constexpr int64_t kRows = hn::MaxLanes(Tag());
  constexpr int64_t kColumnsInCache = 128;
  const auto strip = [&](int64_t row, int64_t column) __attribute__((always_inline)) {
    transposeStrip(tag, from + row * fromStride + column, fromStride, to + column * toStride + row, toStride);
  };
  if (rows > columns) {
    for (int64_t left = 0; left < columns; left += 4) {
      const int64_t column = std::min(left, columns - 4);
      for (int64_t row = 0; row + kRows < rows; row += kRows) strip(row, column);
      strip(rows - kRows, column);
    }
    return;
  }
  for (int64_t first = 0; first < columns; first += kColumnsInCache) {
    const int64_t last = std::min(first + kColumnsInCache, columns) - 4;
    for (int64_t top = 0; top < rows; top += kRows) {
      const int64_t row = std::min(top, rows - kRows);
      for (int64_t column = first; column < last; column += 4) strip(row, column);
      strip(row, last);
    }
  }
}

/// Sets `to[column * toStride + row]` to `from[row * fromStride + column]`.
void transpose(const float* from, int64_t fromStride, int64_t rows, int64_t columns, float* to, int64_t toStride) {
  if (columns >= 4 && rows >= kLanes) return transposeStrips(Floats(), from, fromStride, rows, columns, to, toStride);
  if (columns >= 4 && rows >= 4) {
    return transposeStrips(hn::Full128<float>(), from, fromStride, rows, columns, to, toStride);
  }
  if (rows < columns) {
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t column = 0; column < columns; ++column)
        to[column * toStride + row] = from[row * fromStride + column];
    }
  } else {
    for (int64_t column = 0; column < columns; ++column) {
      for (int64_t row = 0; row < rows; ++row) to[column * toStride + row] = from[row * fromStride + column];
    }
  }
}

void interleave(const float* planes, int64_t planeStride, int64_t channels, int64_t pixels, float* to, int64_t depth) {
  int64_t done = 0;
  for (; depth == 4 && done + kLanes <= pixels; done += kLanes) {
    const auto plane = [&](int c) {
      return c < channels ? loadFloats(planes + c * planeStride + done) : hn::Zero(Floats());
    };
    hn::StoreInterleaved4(plane(0), plane(1), plane(2), plane(3), Floats(), to + 4 * done);
  }
  if (done < pixels) transpose(planes + done, planeStride, channels, pixels - done, to + done * depth, depth);
}

void deinterleave(const float* from, int64_t depth, int64_t channels, int64_t pixels, float* planes,
                  int64_t planeStride) {
  int64_t done = 0;
  for (; depth == 4 && done + kLanes <= pixels; done += kLanes) {
    Vector a, b, c, d;
    hn::LoadInterleaved4(Floats(), from + 4 * done, a, b, c, d);
    storeFloats(a, planes + done);
    if (channels > 1) storeFloats(b, planes + planeStride + done);
    if (channels > 2) storeFloats(c, planes + 2 * planeStride + done);
    if (channels > 3) storeFloats(d, planes + 3 * planeStride + done);
  }
  if (done < pixels) transpose(from + done * depth, depth, pixels - done, channels, planes + done, planeStride);
}

void copyPixels(FloatPointer from, int64_t fromPitch, FloatPointer to, int64_t toPitch, int64_t channels,
                int64_t pixels) {
  if (!from.isFloat32() || !to.isFloat32()) {
    for (int64_t i = 0; i < pixels; ++i) convertElements(from + i * fromPitch, channels, to + i * toPitch);
    return;
  }
  const auto* source = static_cast<const float*>(from.data);
  auto* target = static_cast<float*>(to.data);
  for (; pixels > 0; --pixels, source += fromPitch, target += toPitch) {
    int64_t c = 0;
    for (; c + kLanes <= channels; c += kLanes) storeFloats(loadFloats(source + c), target + c);
    if (c < channels) storeFloats(loadFloats(source + c, channels - c), target + c, channels - c);
  }
}

}  // namespace
}  // namespace ferrule::ops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::ops {
namespace {

HWY_EXPORT(convertElements);
HWY_EXPORT(copyPixels);
HWY_EXPORT(interleave);
HWY_EXPORT(deinterleave);

/// Planes of half precision pass through this many pixels of float32 at a time.
constexpr int64_t kStagedPixels = 64;
using Stage = std::array<float, kMostDepth * kStagedPixels>;

}  // namespace

void convert(FloatPointer from, int64_t count, FloatPointer to) {
  HWY_DYNAMIC_DISPATCH(convertElements)(from, count, to);
}

void toChannelsLast(FloatPointer planes, int64_t planeStride, int64_t channels, int64_t pixels, float* to,
                    int64_t depth) {
  if (channels < depth) std::fill_n(to, pixels * depth, 0.0F);
  const auto turn = HWY_DYNAMIC_POINTER(interleave);
  if (planes.isFloat32()) return turn(static_cast<const float*>(planes.data), planeStride, channels, pixels, to, depth);
  alignas(64) Stage stage;
  for (int64_t first = 0; first < pixels; first += kStagedPixels) {
    const int64_t count = std::min(kStagedPixels, pixels - first);
    for (int64_t c = 0; c < channels; ++c)
      convert(planes + (c * planeStride + first), count, &stage[c * kStagedPixels]);
    turn(stage.data(), kStagedPixels, channels, count, to + first * depth, depth);
  }
}

void toPlanes(const float* from, int64_t depth, int64_t channels, int64_t pixels, FloatPointer planes,
              int64_t planeStride) {
  const auto turn = HWY_DYNAMIC_POINTER(deinterleave);
  if (planes.isFloat32()) return turn(from, depth, channels, pixels, static_cast<float*>(planes.data), planeStride);
  alignas(64) Stage stage;
  for (int64_t first = 0; first < pixels; first += kStagedPixels) {
    const int64_t count = std::min(kStagedPixels, pixels - first);
    turn(from + first * depth, depth, channels, count, stage.data(), kStagedPixels);
    for (int64_t c = 0; c < channels; ++c)
      convert(&stage[c * kStagedPixels], count, planes + (c * planeStride + first));
  }
}

void Pixels::read(int64_t image, int64_t channel, int64_t channels, int64_t pixel, int64_t pixels, float* to,
                  int64_t depth) const {
  if (pitch_ == 1) return toChannelsLast(at(image, channel, pixel), channelStride_, channels, pixels, to, depth);
  if (channels < depth) std::fill_n(to, pixels * depth, 0.0F);
  HWY_DYNAMIC_DISPATCH(copyPixels)(at(image, channel, pixel), pitch_, to, depth, channels, pixels);
}

void Pixels::write(const float* from, int64_t depth, int64_t image, int64_t channel, int64_t channels, int64_t pixel,
                   int64_t pixels) const {
  if (pitch_ == 1) return toPlanes(from, depth, channels, pixels, at(image, channel, pixel), channelStride_);
  HWY_DYNAMIC_DISPATCH(copyPixels)(const_cast<float*>(from), depth, at(image, channel, pixel), pitch_, channels,
                                   pixels);
}

void Pixels::prefetch(int64_t image, int64_t channel, int64_t channels, int64_t pixel, int64_t pixels) const {
  if (pitch_ != 1) {
    for (int64_t i = 0; i < pixels; ++i) ops::prefetch(at(image, channel, pixel + i), channels);
  } else if (channelStride_ == pixels) {
    ops::prefetch(at(image, channel, pixel), channels * pixels);
  } else {
    for (int64_t i = 0; i < channels; ++i) ops::prefetch(at(image, channel + i, pixel), pixels);
  }
}

}  // namespace ferrule::ops
#endif
