// Vectors of float32, and the functions of them that activations need. Highway includes this once for each target.
#if defined(FERRULE_DENSE_VECTORS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRULE_DENSE_VECTORS_INL_H_
#undef FERRULE_DENSE_VECTORS_INL_H_
#else
#define FERRULE_DENSE_VECTORS_INL_H_
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <concepts>
#include <cstdint>
#include <utility>

HWY_BEFORE_NAMESPACE();
namespace ferrule::dense::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::CappedTag<float, 16>;
using Ints32 = hn::RebindToSigned<Floats>;
using Vector = hn::Vec<Floats>;

static_assert(!HWY_HAVE_SCALABLE, "arrays of vectors need a size that is known here");
inline constexpr int64_t kLanes = hn::MaxLanes(Floats());
inline constexpr int kRegisters = kLanes == 16 || HWY_ARCH_ARM_A64 ? 32 : 16;

/// A loop whose index is a constant in each turn, so that the arrays that it indexes can stay in registers.
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define FERRULE_EACH(index, count) HWY_UNROLL(64) for (int index = 0; index < (count); ++index)

/// For a lambda that uses such arrays.
#define FERRULE_INLINED HWY_ATTR __attribute__((always_inline))

HWY_INLINE Vector splat(float value) {
  return hn::Set(Floats(), value);
}
HWY_INLINE Vector zeros() {
  return hn::Zero(Floats());
}
HWY_INLINE Vector load(const float* from) {
  return hn::LoadU(Floats(), from);
}
HWY_INLINE void store(Vector values, float* to) {
  hn::StoreU(values, Floats(), to);
}

/// Where masks cost nothing, a branch round them would cost more.
HWY_INLINE bool takesAllLanes(int64_t count) {
  return (HWY_MEM_OPS_MIGHT_FAULT || __builtin_constant_p(count)) && count >= kLanes;
}

/// These touch no more than `count` elements. The other lanes read as zero.
HWY_INLINE Vector load(const float* from, int64_t count) {
  return takesAllLanes(count) ? load(from) : hn::LoadN(Floats(), from, count);
}

HWY_INLINE void store(Vector values, float* to, int64_t count) {
  if (takesAllLanes(count)) {
    store(values, to);
  } else {
    hn::StoreN(values, Floats(), to, count);
  }
}

/// Gives `pointer` and moves it on. The compiler would otherwise keep each address of an unrolled loop in a variable of
/// its own, on the stack.
template <class Float>
HWY_INLINE Float* walk(Float*& pointer, int64_t step) {
  asm("" : "+r"(pointer));
  return std::exchange(pointer, pointer + step);
}

/// These two keep a NaN in `x`, and ignore one in the bound.
HWY_INLINE Vector atLeast(Vector x, Vector least) {
  if constexpr (HWY_ARCH_X86) return hn::Max(least, x);
  return hn::IfThenElse(hn::Lt(x, least), least, x);
}

HWY_INLINE Vector atMost(Vector x, Vector most) {
  if constexpr (HWY_ARCH_X86) return hn::Min(most, x);
  return hn::IfThenElse(hn::Gt(x, most), most, x);
}

inline constexpr float kLog2OfE = 1.44269504F;
/// Adding it rounds a small number to an integer, which is then in the sum's lowest bits.
inline constexpr float kRounder = 0x1.8p23F;

/// The highest coefficient comes first. A step waits for the one before it, and the processor looks only a few vectors
/// ahead, so these functions take several through each step together.
template <int Count>
HWY_INLINE void polynomials(const Vector (&x)[Count], Vector (&sums)[Count], float highest,
                            std::same_as<float> auto... others) {
  FERRULE_EACH (i, Count) sums[i] = splat(highest);
  const auto step = [&](float coefficient) FERRULE_INLINED {
    FERRULE_EACH (i, Count) sums[i] = hn::MulAdd(sums[i], x[i], splat(coefficient));
  };
  (step(others), ...);
}

HWY_INLINE Vector polynomial(Vector x, std::same_as<float> auto... coefficients) {
  Vector sum[1];
  polynomials<1>({x}, sum, coefficients...);
  return sum[0];
}

/// As many as fit into the registers, with three for each.
inline constexpr int kAbreast = kRegisters / 4;

/// 2^x for x from -1/2 to 1/2, to within 2e-7.
template <int Count>
HWY_INLINE void powersOfTwoNearZero(const Vector (&x)[Count], Vector (&powers)[Count]) {
  polynomials(x, powers, 0.00132186769F, 0.00967170764F, 0.0555089302F, 0.24022238F, 0.693146884F, 1.0F);
}

/// `rounded` is a sum with kRounder.
HWY_INLINE Vector powerOfTwoOfInteger(Vector rounded) {
  return hn::BitCast(Floats(),
                     hn::Add(hn::ShiftLeft<23>(hn::BitCast(Ints32(), rounded)), hn::Set(Ints32(), 127 << 23)));
}

/// 2^x in place, but perhaps 0 below 2^-126 and infinity from 2^127.5 on.
template <int Count>
HWY_INLINE void powersOfTwo(Vector (&x)[Count]) {
  // AVX-512's instruction for scaling gives the right result for an infinite power even of NaN.
  constexpr bool kScales = HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3;
  Vector wholes[Count];
  Vector powers[Count];
  FERRULE_EACH (i, Count) {
    if (!kScales) x[i] = atMost(atLeast(x[i], splat(-127)), splat(128));
    wholes[i] = kScales ? hn::Round(x[i]) : hn::Add(x[i], splat(kRounder));
    x[i] = hn::Sub(x[i], kScales ? wholes[i] : hn::Sub(wholes[i], splat(kRounder)));
  }
  powersOfTwoNearZero(x, powers);
  FERRULE_EACH (i, Count)
    x[i] = kScales ? hn::MulByFloorPow2(powers[i], wholes[i]) : hn::Mul(powers[i], powerOfTwoOfInteger(wholes[i]));
}

HWY_INLINE Vector powerOfTwo(Vector x) {
  Vector one[]{x};
  powersOfTwo(one);
  return one[0];
}

/// Exact to the last bits over the whole range.
HWY_INLINE Vector exponential(Vector x) {
  x = atMost(atLeast(x, splat(-105)), splat(89));
  const Vector whole = hn::Sub(hn::MulAdd(x, splat(kLog2OfE), splat(kRounder)), splat(kRounder));
  // The logarithm of 2 is in two parts, of which the first has an exact product.
  const Vector rest = hn::MulAdd(whole, splat(2.12194440e-4F), hn::NegMulAdd(whole, splat(0.693359375F), x));
  const Vector half = hn::MulAdd(whole, splat(0.5F), splat(kRounder));
  const Vector otherHalf = hn::Add(hn::Sub(whole, hn::Sub(half, splat(kRounder))), splat(kRounder));
  Vector power[1];
  powersOfTwoNearZero<1>({hn::Mul(rest, splat(kLog2OfE))}, power);
  return hn::Mul(hn::Mul(power[0], powerOfTwoOfInteger(half)), powerOfTwoOfInteger(otherHalf));
}

HWY_INLINE Vector sigmoid(Vector x) {
  return hn::Div(splat(1), hn::Add(splat(1), powerOfTwo(hn::Mul(x, splat(-kLog2OfE)))));
}

/// `large`, or where `x` is below 1/4 the odd series with these coefficients, the highest first.
HWY_INLINE Vector withSeriesNearZero(Vector x, Vector large, auto... coefficients) {
  const Vector square = hn::Mul(x, x);
  return hn::IfThenElse(hn::Lt(square, splat(1 / 16.0F)), hn::Mul(polynomial(square, coefficients...), x), large);
}

HWY_INLINE Vector hyperbolicTangent(Vector x) {
  const Vector large = hn::MulSub(splat(2), sigmoid(hn::Add(x, x)), splat(1));
  return withSeriesNearZero(x, large, 62 / 2835.0F, -17 / 315.0F, 2 / 15.0F, -1 / 3.0F, 1.0F);
}

/// x * (erf(slope * x) + 1) in place, for a positive slope, as GELU needs it; the second factor is within 1e-7. The
/// polynomial is a fit to the logarithm of 1 - erf.
template <int Count>
HWY_INLINE void gateByErrorFunction(Vector (&x)[Count], float slope) {
  Vector sizes[Count];
  Vector tails[Count];
  FERRULE_EACH (i, Count) sizes[i] = hn::Mul(hn::Abs(x[i]), splat(slope));
  polynomials(sizes, tails, -2.28247409e-05F, 0.000265586801F, -0.000924562337F, -0.00166596659F, 0.0290025119F,
              -0.148807362F, -0.918351352F, -1.62791288F);
  FERRULE_EACH (i, Count) tails[i] = hn::Mul(tails[i], sizes[i]);
  powersOfTwo(tails);
  FERRULE_EACH (i, Count)
    x[i] = hn::Mul(x[i], hn::IfThenElse(hn::Lt(x[i], zeros()), tails[i], hn::Sub(splat(2), tails[i])));
}

/// Calls `change(vectors)` for each array of up to kAbreast of the `count` vectors that are `stride` apart.
template <int Count = kAbreast, class Change>
HWY_INLINE void changeAbreast(float* first, int64_t count, int64_t stride, const Change& change) {
  for (; count >= Count; count -= Count, first += Count * stride) {
    Vector values[Count];
    FERRULE_EACH (i, Count) values[i] = load(first + i * stride);
    change(values);
    FERRULE_EACH (i, Count) store(values[i], first + i * stride);
  }
  if constexpr (Count > 1) changeAbreast<(Count + 2) / 4>(first, count, stride, change);
}

/// Formula 7.1.26 of Abramowitz and Stegun, whose error is below 1.5e-7.
HWY_INLINE Vector errorFunction(Vector x) {
  const Vector t = hn::Div(splat(1), hn::MulAdd(hn::Abs(x), splat(0.3275911F), splat(1)));
  const Vector sum = polynomial(t, 1.061405429F, -1.453152027F, 1.421413741F, -0.284496736F, 0.254829592F);
  const Vector size = hn::NegMulAdd(hn::Mul(sum, t), powerOfTwo(hn::Mul(hn::Mul(x, x), splat(-kLog2OfE))), splat(1));
  constexpr float kSlope = 1.12837917F;
  return withSeriesNearZero(x, hn::CopySign(size, x), -kSlope / 42, kSlope / 10, -kSlope / 3, kSlope);
}

}  // namespace ferrule::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
