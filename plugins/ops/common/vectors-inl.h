// Vectors of float32, their loads and stores in each element type, and sampling.h's bilinear sampling for a vector of
// points. Highway includes this once for each target.
#if defined(FERRULE_VECTORS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRULE_VECTORS_INL_H_
#undef FERRULE_VECTORS_INL_H_
#else
#define FERRULE_VECTORS_INL_H_
#endif

#include <hwy/highway.h>

#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace ferrule::ops::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::CappedTag<float, 16>;
using Ints = hn::RebindToSigned<Floats>;
using Vector = hn::Vec<Floats>;
using IntVector = hn::Vec<Ints>;

static_assert(!HWY_HAVE_SCALABLE, "arrays of vectors need a size that is known here");
inline constexpr int64_t kLanes = hn::MaxLanes(Floats());

template <class T>
HWY_INLINE Vector loadFloats(const T* from) {
  const auto elements = hn::LoadU(hn::Rebind<T, Floats>(), from);
  if constexpr (hwy::IsSame<T, float>()) {
    return elements;
  } else {
    return hn::PromoteTo(Floats(), elements);
  }
}

/// Reads no more than `count` elements; the other lanes are zero.
template <class T>
HWY_INLINE Vector loadFloats(const T* from, size_t count) {
  const auto elements = hn::LoadN(hn::Rebind<T, Floats>(), from, count);
  if constexpr (hwy::IsSame<T, float>()) {
    return elements;
  } else {
    return hn::PromoteTo(Floats(), elements);
  }
}

template <class T>
HWY_INLINE void storeFloats(Vector values, T* to, size_t count = kLanes) {
  const hn::Rebind<T, Floats> tag;
  if constexpr (hwy::IsSame<T, float>()) {
    count >= kLanes ? hn::StoreU(values, tag, to) : hn::StoreN(values, tag, to, count);
  } else {
    const auto halves = hn::DemoteTo(tag, values);
    count >= kLanes ? hn::StoreU(halves, tag, to) : hn::StoreN(halves, tag, to, count);
  }
}

/// `cornersOf` in sampling.h, for a point in each lane: corner i goes to `pixels` and `weights` at `i * stride`. Pixels
/// are numbered from `start`. The sides are at most 2^24.
HWY_INLINE void storeCorners(Vector y, Vector x, Vector scale, Vector height, Vector width, IntVector start,
                             int32_t* pixels, float* weights, int64_t stride) {
  const Floats floats;
  const Ints ints;
  const Vector zero = hn::Zero(floats);
  const Vector one = hn::Set(floats, 1);
  const auto isNear =
      hn::And(hn::And(hn::Gt(y, hn::Neg(one)), hn::Lt(y, height)), hn::And(hn::Gt(x, hn::Neg(one)), hn::Lt(x, width)));
  const Vector top = hn::Floor(hn::IfThenElseZero(isNear, y));
  const Vector left = hn::Floor(hn::IfThenElseZero(isNear, x));
  const Vector down = hn::Sub(y, top);
  const Vector across = hn::Sub(x, left);
  const IntVector pitch = hn::ConvertInRangeTo(ints, width);
  const IntVector first =
      hn::Add(hn::MulAdd(hn::ConvertInRangeTo(ints, top), pitch, start), hn::ConvertInRangeTo(ints, left));

  const hn::Mask<Floats> hasRow[]{hn::And(isNear, hn::Ge(top, zero)),
                                  hn::And(isNear, hn::Lt(hn::Add(top, one), height))};
  const hn::Mask<Floats> hasColumn[]{hn::Ge(left, zero), hn::Lt(hn::Add(left, one), width)};
  const Vector rowWeights[]{hn::Mul(hn::Sub(one, down), scale), hn::Mul(down, scale)};
  const Vector columnWeights[]{hn::Sub(one, across), across};
  const IntVector rowStarts[]{first, hn::Add(first, pitch)};
  HWY_UNROLL(4)
  for (int corner = 0; corner < 4; ++corner) {
    const int row = corner / 2;
    const int column = corner % 2;
    const auto isInside = hn::And(hasRow[row], hasColumn[column]);
    const IntVector pixel = hn::Add(rowStarts[row], hn::Set(ints, column));
    hn::StoreU(hn::IfThenElse(hn::RebindMask(ints, isInside), pixel, hn::Set(ints, -1)), ints,
               pixels + corner * stride);
    hn::StoreU(hn::IfThenElseZero(isInside, hn::Mul(rowWeights[row], columnWeights[column])), floats,
               weights + corner * stride);
  }
}

}  // namespace ferrule::ops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
