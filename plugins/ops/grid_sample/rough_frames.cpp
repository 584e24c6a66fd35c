// Where a flow scatters neighbours over many rows, each point of a planar frame costs six cache lines. A copy with the
// channels side by side makes that two, and strips keep the rows in reach within the second cache.
#include <algorithm>
#include <atomic>
#include <cmath>
#include <span>

#include "grid_sample_cpu.hpp"
#include "windows.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "grid_sample/rough_frames.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ferrule::ops::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;

constexpr int64_t kDepth = kFramePixelBytes / sizeof(float);
/// A row of a window fills such a vector.
constexpr int kPoints = 2 * kDepth;
using Points = hn::CappedTag<float, kPoints>;

/// Part of a row of the grid.
struct Run {
  const float* frame;
  int64_t frameWidth;
  int64_t count;
  float* y;
  int64_t planeStride;
  /// What the next rows need: pixels, points, and how far on their results are.
  const float* nextPixels;
  const float* nextPoints;
  int64_t nextResults;
};

/// Gives the sum of the results, as a quick test for NaN.
template <class D>
float blendRun(D d, const Windows& windows, Run run) {
  const float* top = run.frame;
  const float* bottom = top + kDepth * run.frameWidth;
  const hn::Repartition<double, D> pairs;
  auto total = hn::Zero(d);
  for (int64_t i = 0; i < run.count; i += kPoints) {
    hn::Vec<D> columns[kPoints];  // The left pixel and the right one, summed down.
    HWY_UNROLL(8)
    for (int point = 0; point < kPoints; ++point) {
      const size_t start = size_t{windows.starts[i + point]} * kDepth;
      columns[point] = hn::MulAdd(hn::LoadU(d, top + start), hn::Set(d, windows.weights[1][0][i + point]),
                                  hn::Mul(hn::LoadU(d, bottom + start), hn::Set(d, windows.weights[1][1][i + point])));
    }
    HWY_UNROLL(3)
    for (int channel = 0; channel < 3; ++channel) {
      const auto ofTwo = [&](int point) HWY_ATTR {
        return hn::BitCast(pairs, channel < 2 ? hn::InterleaveLower(d, columns[point], columns[point + 1])
                                              : hn::InterleaveUpper(d, columns[point], columns[point + 1]));
      };
      const auto ofFour = [&](int point) HWY_ATTR {
        return hn::BitCast(d, channel == 1 ? hn::InterleaveUpper(pairs, ofTwo(point), ofTwo(point + 2))
                                           : hn::InterleaveLower(pairs, ofTwo(point), ofTwo(point + 2)));
      };
      const auto result =
          hn::MulAdd(hn::ConcatLowerLower(d, ofFour(4), ofFour(0)), hn::LoadU(d, &windows.weights[0][0][i]),
                     hn::Mul(hn::ConcatUpperUpper(d, ofFour(4), ofFour(0)), hn::LoadU(d, &windows.weights[0][1][i])));
      total = hn::Add(total, result);
      float* to = run.y + channel * run.planeStride + i;
      HWY_LIKELY(i + kPoints <= run.count) ? hn::StoreU(result, d, to) : hn::StoreN(result, d, to, run.count - i);
    }
    if (run.nextPixels == nullptr) continue;
    __builtin_prefetch(run.nextPixels + kDepth * i, 0, 2);
    __builtin_prefetch(run.nextPixels + kDepth * (i + kPoints / 2), 0, 2);
    __builtin_prefetch(run.nextPoints + 2 * i, 0, 2);
    for (int channel = 0; channel < 3; ++channel)
      __builtin_prefetch(run.y + channel * run.planeStride + run.nextResults + i, 0, 2);
  }
  return hn::ReduceSum(d, total);
}

/// Some rows and columns of one image's grid.
struct Strip {
  int64_t image;
  int64_t top;
  int64_t bottom;
  int64_t left;
  int64_t right;
};

/// Where the pixels are that later rows will read. It follows the first windows of each row down the frame.
class Frontier {
 public:
  int64_t advance(const Windows& windows, uint32_t width) {
    constexpr int64_t kRowsAhead = 32;
    int64_t rows = 0;
    uint32_t column = width;
    for (const uint32_t start : std::span(windows.starts).first(kPoints)) {
      rows += start / width;
      column = std::min(column, start % width);
    }
    const int64_t wanted = rows / kPoints + kRowsAhead;
    row_ = std::abs(row_ - wanted) < kRowsAhead / 2 ? row_ + 1 : wanted;
    return row_ * width + column;
  }

 private:
  int64_t row_ = 0;
};

template <class D>
float sampleStrip(D d, const plugin::Call& call, const Sampling& how, const float* frame, Strip strip,
                  Windows& windows) {
  constexpr int64_t kCachedPixels = 400'000;
  const plugin::TensorView y = call.output(0);
  const int64_t width = y.dim(3);
  const int64_t points = y.dim(2) * width;
  Frontier frontier;
  float total = 0;
  for (int64_t first = strip.top * width + strip.left; first < strip.bottom * width; first += width) {
    const float* grid = call.input(1).data<float>() + 2 * (strip.image * points + first);
    findWindows(how, grid, strip.right - strip.left, windows);
    const float* next = points > kCachedPixels ? frame + kDepth * frontier.advance(windows, how.size[0]) : nullptr;
    total += blendRun(d, windows,
                      {frame, how.size[0], strip.right - strip.left, y.data<float>() + 3 * strip.image * points + first,
                       points, next, grid + 2 * width, width});
  }
  return total;
}

HWY_MAYBE_UNUSED bool isRough(const plugin::Call& call, const Sampling& how) {
  constexpr int64_t kPairs = 16;
  const int64_t points = call.input(1).dim(1) * call.input(1).dim(2);
  float jumps = 0;
  for (int64_t pair = 0; pair < kPairs; ++pair) {
    const float* two = call.input(1).data<float>() + 2 * ((2 * pair + 1) * points / (2 * kPairs) + pair);
    jumps += std::abs(two[3] - two[1]);
  }
  return jumps * static_cast<float>(how.size[1]) / 2 > 2 * kPairs;
}

template <class D>
bool sampleFrames(D d, const plugin::Call& call, const Sampling& how) {
  constexpr int64_t kStripWidth = 640;
  const plugin::TensorView y = call.output(0);
  const int64_t workers = call.workers();
  const int64_t pixels = int64_t{how.size[0]} * how.size[1];
  const int64_t share = ceilDiv(pixels, 16 * workers) * 16;
  const int64_t strips = ceilDiv(y.dim(3), kStripWidth);
  const int64_t stripWidth = ceilDiv(y.dim(3), 16 * strips) * 16;
  auto* frame = reinterpret_cast<float*>(call.workspace() + workers * gridSampleScratchBytes());
  std::atomic<bool> hasNan = false;
  for (int64_t image = 0; image < y.dim(0) && !hasNan; ++image) {
    call.parallelFor(ceilDiv(pixels, share), [&](int64_t task, int /*worker*/) {
      toChannelsLast(call.input(0).data<float>() + 3 * image * pixels + task * share, pixels, 3,
                     std::min(share, pixels - task * share), frame + task * share * kDepth, kDepth);
    });
    call.parallelFor(workers * strips, [&](int64_t task, int worker) HWY_ATTR {
      const int64_t band = task / strips;
      const int64_t left = task % strips * stripWidth;
      const Strip strip{image, y.dim(2) * band / workers, y.dim(2) * (band + 1) / workers, left,
                        std::min(left + stripWidth, y.dim(3))};
      auto& windows = *reinterpret_cast<Windows*>(call.workspace() + worker * gridSampleScratchBytes());
      if (left < strip.right && std::isnan(sampleStrip(d, call, how, frame, strip, windows))) hasNan = true;
    });
  }
  return !hasNan;
}

template <class D = Points>
bool sampleIfRough(const plugin::Call& call, const Sampling& how) {
  if constexpr (hn::MaxLanes(D()) == kPoints) return isRough(call, how) && sampleFrames(D(), call, how);
  return false;
}

bool sampleOnTarget(const plugin::Call& call, const Sampling& how) {
  return sampleIfRough(call, how);
}

}  // namespace
}  // namespace ferrule::ops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::ops {

HWY_EXPORT(sampleOnTarget);

bool sampleRoughFrames(const plugin::Call& call, const Sampling& how) {
  constexpr int64_t kLeastSide = 64;
  const plugin::TensorView x = call.input(0);
  const plugin::TensorView y = call.output(0);
  const bool suits = how.mode == GRID_LINEAR && how.axes == 2 && x.dim(1) == 3 && x.type() == DataType::kFloat32 &&
                     call.input(1).type() == DataType::kFloat32 &&
                     std::min({x.dim(2), x.dim(3), y.dim(2), y.dim(3)}) >= kLeastSide &&
                     y.dim(2) * y.dim(3) >= x.dim(2) * x.dim(3) / 2;
  return suits && HWY_DYNAMIC_DISPATCH(sampleOnTarget)(call, how);
}

}  // namespace ferrule::ops
#endif
