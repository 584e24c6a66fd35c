#include <hwy/cache_control.h>

#include <algorithm>

#include "windows.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grid_sample/find_windows.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ferrule::ops::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Points = hn::CappedTag<float, 16>;
using Values = hn::Vec<Points>;
constexpr int kPoints = hn::MaxLanes(Points());

HWY_INLINE Values all(float value) {
  return hn::Set(Points(), value);
}

/// NaN becomes `low`.
HWY_INLINE Values clamp(Values at, Values low, Values high) {
  return hn::Min(hn::IfThenElse(hn::Gt(at, low), at, low), high);
}

/// One axis of `findWindows`: the steps of grid_sample_common.h, for a point in each lane.
template <int Side>
class Axis {
 public:
  Axis(const Sampling& how, int axis) : padding_(how.padding), isWide_(how.size[axis] >= Side) {
    const auto size = static_cast<float>(how.size[axis]);
    const float span = size - static_cast<float>(how.alignCorners);
    const float margin = Side == 4 || (Side == 2 && padding_ == GRID_ZEROS) ? 3 : 0;
    scale_ = all(0.5F * span);
    period_ = all(2 * span);
    edge_ = all(how.alignCorners != 0 ? 0.0F : -0.5F);
    lowest_ = all(-margin);
    highest_ = all(size - 1 + margin);
    lastPixel_ = all(size - 1);
    lastStart_ = all(std::max<float>(size - Side, 0));
    secondEnd_ = all(isWide_ ? 2 : 0);
  }

  /// The coordinates of the grid's values, near enough to the image to be safe. The nearest mode narrows `isInside`.
  HWY_INLINE Values place(Values values, hn::Mask<Points>& isInside) const {
    Values exact = hn::Add(hn::Mul(hn::Add(values, all(1)), scale_), edge_);
    if constexpr (Side == 1) exact = hn::Round(exact);
    if (HWY_UNLIKELY(padding_ == GRID_REFLECTION)) exact = reflect(exact);
    const Values at = clamp(exact, lowest_, highest_);
    if constexpr (Side == 1) isInside = hn::And(isInside, hn::Eq(at, exact));
    return at;
  }

  /// Replaces the coordinates in `weights` with the weights, and gives the windows' first pixels.
  HWY_INLINE auto weigh(float* HWY_RESTRICT weights) const {
    Values start = hn::Load(Points(), weights);
    const Values at = start;
    if constexpr (Side == 2) {
      start = hn::Max(hn::Min(hn::Floor(at), lastStart_), all(0));
      const Values past = hn::Sub(at, start);
      put(hn::Sub(all(1), hn::Min(hn::Abs(past), all(1))), 0, weights);
      put(hn::Max(hn::Min(past, hn::Sub(secondEnd_, past)), all(0)), 1, weights);
    }
    if constexpr (Side == 4) start = findCubic(at, weights);
    return hn::ConvertInRangeTo(hn::RebindToSigned<Points>(), start);
  }

 private:
  static HWY_INLINE void put(Values weight, int place, float* weights) {
    hn::Store(weight, Points(), weights + place * Windows::kStride);
  }

  HWY_INLINE Values reflect(Values at) const {
    const Values from = hn::Sub(at, edge_);
    return hn::Add(edge_, hn::Abs(hn::Sub(from, hn::Mul(hn::Round(hn::Div(from, period_)), period_))));
  }

  HWY_INLINE Values findCubic(Values at, float* HWY_RESTRICT weights) const {
    const Values below = hn::Floor(at);
    const Values t = hn::Sub(at, below);
    const Values u = hn::Sub(all(1), t);
    const auto near = [](Values v) HWY_ATTR {
      return hn::MulAdd(hn::MulSub(all(GRID_CUBIC_A + 2), v, all(GRID_CUBIC_A + 3)), hn::Mul(v, v), all(1));
    };
    const Values far = hn::Mul(hn::Mul(t, u), all(GRID_CUBIC_A));
    const Values taps[]{hn::Mul(far, u), near(t), near(u), hn::Mul(far, t)};
    const Values first = hn::Sub(below, all(1));
    const Values start = hn::Max(hn::Min(first, lastStart_), all(0));
    if (isWide_ && hn::AllTrue(Points(), hn::Eq(start, first))) {
      HWY_UNROLL(4)
      for (int place = 0; place < 4; ++place) put(taps[place], place, weights);
      return start;
    }
    Values sums[]{all(0), all(0), all(0), all(0)};
    for (int tap = 0; tap < 4; ++tap) {
      const Values pixel = hn::Add(first, all(static_cast<float>(tap)));
      const Values inside = clamp(padding_ == GRID_REFLECTION ? reflect(pixel) : pixel, all(0), lastPixel_);
      const Values weight = padding_ == GRID_ZEROS ? hn::IfThenElseZero(hn::Eq(inside, pixel), taps[tap]) : taps[tap];
      HWY_UNROLL(4)
      for (int place = 0; place < 4; ++place) {
        const auto isHere = hn::Eq(hn::Sub(inside, start), all(static_cast<float>(place)));
        sums[place] = hn::Add(sums[place], hn::IfThenElseZero(isHere, weight));
      }
    }
    for (int place = 0; place < 4; ++place) put(sums[place], place, weights);
    return start;
  }

  Values scale_, period_, edge_, lowest_, highest_, lastPixel_, lastStart_;
  Values secondEnd_;  ///< Where the weight of a linear window's second pixel has fallen to zero.
  int padding_;
  bool isWide_;
};

template <int Side>
void findAll(const Sampling& how, const float* grid, int64_t count, Windows& windows) {
  const hn::RebindToSigned<Points> ints;
  const int axes = how.axes;
  const Axis<Side> across(how, 0);
  const Axis<Side> down(how, 1);
  const Axis<Side> deep(how, 2);
  const auto width = hn::Set(ints, how.size[0]);
  const auto slice = hn::Set(ints, how.size[0] * how.size[1]);
  const Values isPadded = hn::VecFromMask(Points(), hn::SetMask(Points(), how.padding != GRID_ZEROS));
  std::array<float, 3 * kPoints> last;
  // A run may start at any point, so a whole vector past the last is made safe to read.
  for (int64_t i = 0; i < count + kPoints - 1; i += kPoints) {
    const float* points = grid + i * axes;
    hwy::Prefetch(points + 256);
    if (HWY_UNLIKELY(i + kPoints > count)) {
      last.fill(0);
      std::copy(grid + std::min(i, count) * axes, grid + count * axes, last.begin());
      points = last.data();
    }
    auto isInside = hn::SetMask(Points(), true);
    Values x;
    Values y;
    if (axes == 2) {
      hn::LoadInterleaved2(Points(), points, x, y);
    } else {
      Values z;
      hn::LoadInterleaved3(Points(), points, x, y, z);
      hn::Store(deep.place(z, isInside), Points(), &windows.weights[2][0][i]);
    }
    hn::Store(down.place(y, isInside), Points(), &windows.weights[1][0][i]);
    hn::Store(across.place(x, isInside), Points(), &windows.weights[0][0][i]);
    if constexpr (Side == 1) {
      hn::Store(hn::Or(hn::VecFromMask(Points(), isInside), isPadded), Points(), &windows.weights[0][1][i]);
    }
  }
  // In one loop, the chain from a load to a store would be longer than the processor can look ahead.
  for (int64_t i = 0; i < count + kPoints - 1; i += kPoints) {
    auto start = hn::MulAdd(down.weigh(&windows.weights[1][0][i]), width, across.weigh(&windows.weights[0][0][i]));
    if (axes == 3) start = hn::MulAdd(deep.weigh(&windows.weights[2][0][i]), slice, start);
    hn::Store(start, ints, reinterpret_cast<int32_t*>(&windows.starts[i]));
  }
}

void findOnTarget(const Sampling& how, const float* grid, int64_t count, Windows& windows) {
  const int side = windowSide(how);
  (side == 1 ? findAll<1> : side == 2 ? findAll<2> : findAll<4>)(how, grid, count, windows);
}

}  // namespace
}  // namespace ferrule::ops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::ops {

HWY_EXPORT(findOnTarget);

void findWindows(const Sampling& how, const float* grid, int64_t count, Windows& windows) {
  HWY_DYNAMIC_DISPATCH(findOnTarget)(how, grid, count, windows);
}

}  // namespace ferrule::ops
#endif
