// GridSample with channels last: each result is a weighted sum of a few pixels, a vector of channels at a time.
#include <array>

#include "grid_sample_cpu.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grid_sample/blend_pixels.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include "common/layout.hpp"
#include "common/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::ops::HWY_NAMESPACE {
namespace {

/// The pixels inside the image that a point reads.
struct Terms {
  void add(const float* image, int64_t pitch, int width, int row, int column, float weight) {
    if (row < 0 || column < 0) return;
    pixels[count] = image + (int64_t{row} * width + column) * pitch;
    weights[count++] = weight;
  }

  std::array<const float*, 16> pixels;
  std::array<float, 16> weights;
  int count = 0;
};

HWY_INLINE void findTerms(const plugin::TensorView& grid, int64_t point, const Sampling& how, const float* image,
                          int64_t pitch, Terms& terms) {
  const int type = static_cast<int>(grid.type());
  terms.count = 0;
  if (how.mode == GRID_CUBIC) {
    CubicPoint taps;
    findCubicPoint(grid.data(), type, point, &how, &taps);
    for (int i = 0; i < 16; ++i)
      terms.add(image, pitch, how.size[0], taps.y.index[i / 4], taps.x.index[i % 4],
                taps.y.weight[i / 4] * taps.x.weight[i % 4]);
    return;
  }
  const auto [x, y, z] = linearPointAt(grid.data(), type, point, &how);
  terms.add(image, pitch, how.size[0], y.low, x.low, y.lowWeight * x.lowWeight);
  terms.add(image, pitch, how.size[0], y.low, x.high, y.lowWeight * x.highWeight);
  terms.add(image, pitch, how.size[0], y.high, x.low, y.highWeight * x.lowWeight);
  terms.add(image, pitch, how.size[0], y.high, x.high, y.highWeight * x.highWeight);
}

/// Each of the vectors has `lanes` channels.
template <int Vectors>
HWY_INLINE void blendVectors(const Terms& terms, int64_t channel, int64_t lanes, float* to) {
  Vector sums[Vectors];
  HWY_UNROLL(4)
  for (Vector& sum : sums) sum = hn::Zero(Floats());
  for (int i = 0; i < terms.count; ++i) {
    HWY_UNROLL(4)
    for (int v = 0; v < Vectors; ++v) {
      const float* from = terms.pixels[i] + channel + v * kLanes;
      sums[v] = hn::MulAdd(hn::Set(Floats(), terms.weights[i]),
                           lanes >= kLanes ? loadFloats(from) : loadFloats(from, lanes), sums[v]);
    }
  }
  HWY_UNROLL(4)
  for (int v = 0; v < Vectors; ++v) storeFloats(sums[v], to + channel + v * kLanes, lanes);
}

void blendPoints(const plugin::Call& call, const Sampling& how, int64_t first, int64_t end) {
  const plugin::TensorView x = call.input(0);
  const plugin::TensorView y = call.output(0);
  const int64_t channels = x.dim(1);
  const int64_t inImage = y.dim(2) * y.dim(3);
  Terms terms;
  for (int64_t point = first, image = first / inImage; point < end; ++point) {
    if (point == (image + 1) * inImage) ++image;
    findTerms(call.input(1), point, how, x.data<float>() + image * x.stride(0), x.stride(3), terms);
    float* to = y.data<float>() + point * y.stride(3);
    int64_t channel = 0;
    for (; channel + 4 * kLanes <= channels; channel += 4 * kLanes) blendVectors<4>(terms, channel, kLanes, to);
    for (; channel < channels; channel += kLanes) blendVectors<1>(terms, channel, channels - channel, to);
  }
}

}  // namespace
}  // namespace ferrule::ops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::ops {

HWY_EXPORT(blendPoints);

void gridSampleWithChannelsLast(const plugin::Call& call, const Sampling& how) {
  constexpr int64_t kResultsPerTask = 16384;
  const int64_t results = call.output(0).count();
  if (results == 0) return;
  const int64_t points = results / call.output(0).dim(1);
  const int64_t tasks = std::min(ceilDiv(results, kResultsPerTask), points);
  call.parallelFor(tasks, [&](int64_t task, int /*worker*/) {
    HWY_DYNAMIC_DISPATCH(blendPoints)(call, how, points * task / tasks, points * (task + 1) / tasks);
  });
}

}  // namespace ferrule::ops
#endif
