#include "layout.hpp"

#include <algorithm>
#include <cstring>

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

/// Takes a cache line of each row at a time. The last strips overlap those before them.
template <class Tag>
HWY_INLINE void transposeStrips(Tag tag, const float* from, int64_t fromStride, int64_t rows, int64_t columns,
                                float* to, int64_t toStride) {
  constexpr int64_t kRows = hn::MaxLanes(Tag());
  for (int64_t line = 0; line < columns; line += 16) {
    for (int64_t top = 0; top < rows; top += kRows) {
      const int64_t row = std::min(top, rows - kRows);
      for (int64_t left = line; left < std::min(line + 16, columns); left += 4) {
        const int64_t column = std::min(left, columns - 4);
        transposeStrip(tag, from + row * fromStride + column, fromStride, to + column * toStride + row, toStride);
      }
    }
  }
}

void transposeFloats(const float* from, int64_t fromStride, int64_t rows, int64_t columns, float* to,
                     int64_t toStride) {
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

}  // namespace
}  // namespace ferrule::ops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::ops {
namespace {

HWY_EXPORT(convertElements);
HWY_EXPORT(transposeFloats);

/// The half-precision side passes through a square of float32.
HWY_NOINLINE void transposeAndConvert(FloatPointer from, int64_t fromStride, int64_t rows, int64_t columns,
                                      FloatPointer to, int64_t toStride) {
  constexpr int64_t kSide = 64;
  alignas(64) float square[kSide * kSide];
  for (int64_t top = 0; top < rows; top += kSide) {
    for (int64_t left = 0; left < columns; left += kSide) {
      const int64_t height = std::min(kSide, rows - top);
      const int64_t width = std::min(kSide, columns - left);
      const FloatPointer source = from + (top * fromStride + left);
      const FloatPointer target = to + (left * toStride + top);
      if (to.isFloat32()) {
        for (int64_t row = 0; row < height; ++row) convert(source + row * fromStride, width, square + row * kSide);
        transpose(square, kSide, height, width, target, toStride);
      } else {
        transpose(source, fromStride, height, width, square, kSide);
        for (int64_t row = 0; row < width; ++row) convert(square + row * kSide, height, target + row * toStride);
      }
    }
  }
}

}  // namespace

void convert(FloatPointer from, int64_t count, FloatPointer to) {
  HWY_DYNAMIC_DISPATCH(convertElements)(from, count, to);
}

void transpose(FloatPointer from, int64_t fromStride, int64_t rows, int64_t columns, FloatPointer to,
               int64_t toStride) {
  if (from.type != to.type) return transposeAndConvert(from, fromStride, rows, columns, to, toStride);
  HWY_DYNAMIC_DISPATCH(transposeFloats)
  (static_cast<const float*>(from.data), fromStride, rows, columns, static_cast<float*>(to.data), toStride);
}

}  // namespace ferrule::ops
#endif
