#include <hwy/cache_control.h>

#include <algorithm>
#include <cmath>

#include "windows.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grid_sample/blend_windows.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

#include "common/pieces-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::ops::HWY_NAMESPACE {
namespace {

using Points = hn::CappedTag<float, Windows::kMostLanes>;
using Values = hn::Vec<Points>;
constexpr int kPoints = hn::MaxLanes(Points());

/// One row of the windows of every `Side`-th point.
template <int Side, class T>
HWY_INLINE Values fetchRow(const T* row, const size_t* starts) {
  if constexpr (hwy::IsSame<T, float>()) {
    return loadPieces<Side, Side>(Points(), row, starts);
  } else {
    const auto bits =
        loadPieces<Side, Side>(hn::Rebind<uint16_t, Points>(), reinterpret_cast<const uint16_t*>(row), starts);
    return hn::PromoteTo(Points(), hn::BitCast(hn::Rebind<T, Points>(), bits));
  }
}

/// For the row that `fetchRow` fetches from point `Point` on: gives each window's lanes the value of its point.
template <int Side, int Point>
HWY_INLINE Values spread(Values values) {
  if constexpr (Side == 4) return hn::Broadcast<Point>(values);
  return Point == 0 ? hn::DupEven(values) : hn::DupOdd(values);
}

/// Sums the windows down their columns, turns the sums so that a lane is a point again, and sums across.
template <int Side, class T>
HWY_INLINE Values blend(const T* slice, const size_t* rows, const size_t* starts, const Windows& windows,
                        int64_t first) {
  const Points d;
  const auto weight = [&](int axis, int place) HWY_ATTR { return hn::LoadU(d, &windows.weights[axis][place][first]); };
  if constexpr (Side == 1) return hn::And(fetchRow<1>(slice, starts), weight(0, 1));

  Values sums[4];
  HWY_UNROLL(4)
  for (int row = 0; row < Side; ++row) {
    const T* pixels = opaque(row == 0 ? slice : slice + rows[row]);
    const Values down = weight(1, row);
    const Values spreads[]{spread<Side, 0>(down), spread<Side, 1>(down), spread<Side, 2>(down), spread<Side, 3>(down)};
    HWY_UNROLL(4)
    for (int point = 0; point < Side; ++point) {
      const Values values = fetchRow<Side>(pixels, starts + point);
      sums[point] = row == 0 ? hn::Mul(values, spreads[point]) : hn::MulAdd(values, spreads[point], sums[point]);
    }
  }
  if constexpr (Side == 2) {
    return hn::MulAdd(hn::InterleaveEven(d, sums[0], sums[1]), weight(0, 0),
                      hn::Mul(hn::InterleaveOdd(d, sums[0], sums[1]), weight(0, 1)));
  }
  const auto twoColumns = [&](Values even, Values odd, int place) HWY_ATTR {
    return hn::MulAdd(hn::InterleaveLower(d, even, odd), weight(0, place),
                      hn::Mul(hn::InterleaveUpper(d, even, odd), weight(0, place + 1)));
  };
  return hn::Add(twoColumns(hn::InterleaveLower(d, sums[0], sums[2]), hn::InterleaveLower(d, sums[1], sums[3]), 0),
                 twoColumns(hn::InterleaveUpper(d, sums[0], sums[2]), hn::InterleaveUpper(d, sums[1], sums[3]), 2));
}

/// One slice of the windows, in `Planes` channels. It gives the sum of the results, as a quick test for NaN.
template <int Side, class T, int Planes>
float blendSlice(const Sampling& how, const Windows& windows, const WindowRun& run, int64_t channel, int z) {
  const Points d;
  const size_t slice = how.size[0] * how.size[1];
  const size_t volume = slice * how.size[2];
  const T* pixels = static_cast<const T*>(run.x.data) + channel * volume + z * slice;
  float* y = run.y + channel * run.yStride;
  const int64_t first = run.first;
  const int64_t count = run.count;
  const int64_t yStride = run.yStride;
  const bool isVolume = Side > 1 && how.axes == 3;
  // Rows that the image lacks have no weight.
  std::array<size_t, Side> rows;
  for (int row = 0; row < Side; ++row) rows[row] = std::min(row, how.size[1] - 1) * how.size[0];
  // A smooth grid comes to these rows soon, along a curve that the processor cannot foresee.
  const T* ahead = pixels + (Side + 2) * how.size[0];

  Values total = hn::Zero(d);
  for (int64_t i = 0; i < count; i += kPoints) {
    const size_t lanes = count - i;
    std::array<size_t, kPoints> starts;
    HWY_UNROLL(8)
    for (int point = 0; point < kPoints; point += 2) {
      uint64_t two = 0;
      hwy::CopyBytes<sizeof two>(&windows.starts[first + i + point], &two);
      starts[point] = static_cast<uint32_t>(two);
      starts[point + 1] = two >> 32;
    }
    HWY_UNROLL(4)
    for (int plane = 0; plane < Planes; ++plane) {
      if constexpr (Planes == 1 || Side > 1) {
        hwy::Prefetch(ahead + plane * volume + starts[0]);
        hwy::Prefetch(y + plane * yStride + i + 128);
      }
      Values result = blend<Side>(pixels + plane * volume, rows.data(), starts.data(), windows, first + i);
      float* to = y + plane * yStride + i;
      if (HWY_UNLIKELY(isVolume)) {
        const Values before = z == 0 ? hn::Zero(d) : lanes >= kPoints ? hn::LoadU(d, to) : hn::LoadN(d, to, lanes);
        result = hn::MulAdd(result, hn::LoadU(d, &windows.weights[2][z][first + i]), before);
      }
      if (Side > 1) total = hn::Add(total, result);
      HWY_LIKELY(lanes >= kPoints) ? hn::StoreU(result, d, to) : hn::StoreN(result, d, to, lanes);
    }
  }
  return hn::ReduceSum(d, total);
}

template <class T>
auto blenderFor(int side) {
  return side == 1 ? blendSlice<1, T, 1> : side == 2 ? blendSlice<2, T, 1> : blendSlice<4, T, 1>;
}

bool blendOnTarget(const Sampling& how, const Windows& windows, const WindowRun& run) {
  const int side = windowSide(how);
  int64_t channel = 0;
  // The nearest mode would otherwise spend most of its loads on the windows.
  for (; side == 1 && run.x.isFloat32() && channel + 4 <= run.channels; channel += 4) {
    blendSlice<1, float, 4>(how, windows, run, channel, 0);
  }
  const auto blender = run.x.isFloat32()                  ? blenderFor<float>(side)
                       : run.x.type == DataType::kFloat16 ? blenderFor<hwy::float16_t>(side)
                                                          : blenderFor<hwy::bfloat16_t>(side);
  if (side == 2 && run.x.isFloat32() && run.channels == 3 && how.axes == 2)
    return !std::isnan(blendSlice<2, float, 3>(how, windows, run, 0, 0));
  float total = 0;
  for (; channel < run.channels; ++channel) {
    for (int z = 0; z < std::min(side, how.size[2]); ++z) total += blender(how, windows, run, channel, z);
  }
  return !std::isnan(total);
}

}  // namespace
}  // namespace ferrule::ops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::ops {

HWY_EXPORT(blendOnTarget);

bool blendWindows(const Sampling& how, const Windows& windows, const WindowRun& run) {
  return HWY_DYNAMIC_DISPATCH(blendOnTarget)(how, windows, run);
}

}  // namespace ferrule::ops
#endif
