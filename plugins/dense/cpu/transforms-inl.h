// Winograd's transforms for three taps, along one axis. Highway includes this once for each target.
#if defined(FERRULE_DENSE_TRANSFORMS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRULE_DENSE_TRANSFORMS_INL_H_
#undef FERRULE_DENSE_TRANSFORMS_INL_H_
#else
#define FERRULE_DENSE_TRANSFORMS_INL_H_
#endif

#include <hwy/highway.h>

#include <array>

#include "cpu/filters.hpp"
#include "cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::dense::HWY_NAMESPACE {

/// F(4, 3) interpolates at 0, at plus and minus each of these, and at infinity. They have a third of the error of the
/// usual 1 and 2, at the same cost.
inline constexpr float kNear = 0.625F;
inline constexpr float kFar = 1.5F;
inline constexpr float kNear2 = kNear * kNear;
inline constexpr float kFar2 = kFar * kFar;

/// The interpolation's divisors, which cost nothing in the other two transforms, and would in that of the weights.
inline constexpr double kZeroScale = 1.0 / (kNear2 * kFar2);
inline constexpr double kNearScale = 0.5 / (kNear2 * (kNear2 - kFar2));
inline constexpr double kFarScale = 0.5 / (kFar2 * (kFar2 - kNear2));

/// F(4, 3): four outputs of stride 1 from six products.
struct StrideOne {
  static constexpr int kSide = 4;
  static constexpr int kPoints = 6;
  /// How many of the products each sum has.
  static constexpr std::array kTerms{1, 1, 1, 1, 1, 1};

  static HWY_INLINE void transformInputs(const Vector* d, Vector* out) {
    const Vector nearEven = hn::NegMulAdd(splat(kFar2), d[2], d[4]);
    const Vector nearOdd = hn::NegMulAdd(splat(kFar2), d[1], d[3]);
    const Vector farEven = hn::NegMulAdd(splat(kNear2), d[2], d[4]);
    const Vector farOdd = hn::NegMulAdd(splat(kNear2), d[1], d[3]);
    out[0] = hn::MulAdd(splat(kZeroScale), hn::NegMulAdd(splat(kNear2 + kFar2), d[2], d[4]), d[0]);
    out[1] = hn::MulAdd(splat(kNear), nearOdd, nearEven);
    out[2] = hn::NegMulAdd(splat(kNear), nearOdd, nearEven);
    out[3] = hn::MulAdd(splat(kFar), farOdd, farEven);
    out[4] = hn::NegMulAdd(splat(kFar), farOdd, farEven);
    out[5] = hn::MulAdd(splat(kNear2 * kFar2), d[1], hn::NegMulAdd(splat(kNear2 + kFar2), d[3], d[5]));
  }

  /// Writes to every `Out`th of `out`.
  template <int Out>
  static HWY_INLINE void transformSums(const Vector* m, Vector* out) {
    const Vector nearEven = hn::Add(m[1], m[2]);
    const Vector nearOdd = hn::Sub(m[1], m[2]);
    const Vector farEven = hn::Add(m[3], m[4]);
    const Vector farOdd = hn::Sub(m[3], m[4]);
    out[0] = hn::MulAdd(splat(kNearScale), nearEven, hn::MulAdd(splat(kFarScale), farEven, m[0]));
    out[Out] = hn::MulAdd(splat(kNearScale * kNear), nearOdd, hn::Mul(splat(kFarScale * kFar), farOdd));
    out[2 * Out] = hn::MulAdd(splat(kNearScale * kNear2), nearEven, hn::Mul(splat(kFarScale * kFar2), farEven));
    out[3 * Out] = hn::MulAdd(splat(kNearScale * kNear2 * kNear), nearOdd,
                              hn::MulAdd(splat(kFarScale * kFar2 * kFar), farOdd, m[5]));
  }
};

/// Two outputs of stride 2 from five products: F(2, 2) on the even inputs, and the odd ones as they are.
struct StrideTwo {
  static constexpr int kSide = 2;
  static constexpr int kPoints = 5;
  static constexpr std::array kTerms{2, 1, 2};
  /// The taps whose sum is each product's weight, as bits.
  static constexpr std::array kTaps{0b001, 0b010, 0b101, 0b010, 0b100};

  static HWY_INLINE void transformInputs(const Vector* d, Vector* out) {
    FERRULE_EACH (i, kPoints) out[i] = i == 0 || i == kPoints - 1 ? hn::Sub(d[i], d[2]) : d[i];
  }

  template <int Out>
  static HWY_INLINE void transformSums(const Vector* m, Vector* out) {
    out[0] = hn::Add(m[0], m[1]);
    out[Out] = hn::Add(m[2], m[1]);
  }
};

/// The position of each plane of products, by its row and column. Those of one sum are next to each other.
template <class Scheme>
inline constexpr auto kPlaneAt = [] {
  std::array<std::array<int, Scheme::kPoints>, Scheme::kPoints> planes{};
  int next = 0;
  for (int top = 0; const int height : Scheme::kTerms) {
    for (int left = 0; const int width : Scheme::kTerms) {
      for (int i = 0; i < height * width; ++i) planes[top + i / width][left + i % width] = next++;
      left += width;
    }
    top += height;
  }
  return planes;
}();

// The rest is for stride 1.
inline constexpr int kPoints = StrideOne::kPoints;
inline constexpr int kPlanes = kPoints * kPoints;

/// Gives the six planes of one row of a filter's transform.
class WeightTransform {
 public:
  explicit WeightTransform(int row)
      : point_(splat((row % 2 == 1 ? 1.0F : -1.0F) * (row < 3 ? kNear : kFar))), skipped_(row == 0 ? 0 : 6 * kBlock) {}

  /// The first and the last row read only one row of taps.
  static bool isOuter(int row) { return row == 0 || row == kPoints - 1; }

  /// `taps` has a line for each of nine. Calls `take(column, weights)`.
  template <bool IsOuter, class Take>
  HWY_INLINE void apply(const float* taps, const Take& take) const {
    Vector g[3];
    FERRULE_EACH (i, 3) {
      const float* tap = taps + i * kBlock;
      g[i] = IsOuter
                 ? load(tap + skipped_)
                 : hn::MulAdd(hn::MulAdd(load(tap + 6 * kBlock), point_, load(tap + 3 * kBlock)), point_, load(tap));
    }
    const Vector nearEven = hn::MulAdd(splat(kNear2), g[2], g[0]);
    const Vector farEven = hn::MulAdd(splat(kFar2), g[2], g[0]);
    take(0, g[0]);
    take(5, g[2]);
    take(1, hn::MulAdd(splat(kNear), g[1], nearEven));
    take(2, hn::NegMulAdd(splat(kNear), g[1], nearEven));
    take(3, hn::MulAdd(splat(kFar), g[1], farEven));
    take(4, hn::NegMulAdd(splat(kFar), g[1], farEven));
  }

 private:
  Vector point_;
  int64_t skipped_;
};

/// Writes a line for each of `steps` steps to each of the six planes of `row`, which are `planeStride` apart.
inline void transformWeights(const float* weights, int64_t steps, int row, float* HWY_RESTRICT to,
                             int64_t planeStride) {
  const WeightTransform transform(row);
  for (; steps > 0; --steps, weights += 9 * kBlock, to += kBlock) {
    FERRULE_EACH (v, kBlock / kLanes) {
      const auto take = [&](int column, Vector line) HWY_ATTR { store(line, to + column * planeStride + v * kLanes); };
      if (WeightTransform::isOuter(row)) {
        transform.apply<true>(weights + v * kLanes, take);
      } else {
        transform.apply<false>(weights + v * kLanes, take);
      }
    }
  }
}

}  // namespace ferrule::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
