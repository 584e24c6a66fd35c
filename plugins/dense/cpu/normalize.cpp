// LayerNormalization and its like, a row at a time, which is then in the cache for its second and third pass.
#include <cmath>

#include "cpu/loops.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/normalize.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include "cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::dense::HWY_NAMESPACE {
namespace {

/// The mean of `x - centre`, or of its square. Sums are taken in pieces, so that their error grows slowly.
template <bool Squares>
HWY_INLINE float meanOf(const float* x, int64_t length, float centre) {
  constexpr int64_t kPiece = 256 * kLanes;
  const auto plus = [&](Vector sum, Vector more) FERRULE_INLINED {
    if constexpr (!Squares) return hn::Add(sum, more);
    const Vector distance = hn::Sub(more, splat(centre));
    return hn::MulAdd(distance, distance, sum);
  };
  Vector total = zeros();
  for (int64_t i = 0; i < length;) {
    const int64_t end = std::min(i + kPiece, length);
    Vector sums[4];
    FERRULE_EACH (k, 4) sums[k] = zeros();
    for (; i + 4 * kLanes <= end; i += 4 * kLanes) {
      FERRULE_EACH (k, 4) sums[k] = plus(sums[k], load(x + i + k * kLanes));
    }
    for (; i < end; i += kLanes) sums[0] = plus(sums[0], hn::LoadNOr(splat(centre), Floats(), x + i, end - i));
    total = hn::Add(total, hn::Add(hn::Add(sums[0], sums[1]), hn::Add(sums[2], sums[3])));
  }
  return hn::ReduceSum(Floats(), total) / static_cast<float>(length);
}

/// `factor(i, lanes)` and `shift(i, lanes)` give those of the vector at `i`.
template <class Factor, class Shift>
HWY_INLINE void writeRun(const float* x, float* y, int64_t count, float mean, const Factor& factor,
                         const Shift& shift) {
  const auto write = [&](int64_t i, int64_t lanes) FERRULE_INLINED {
    store(hn::MulAdd(hn::Sub(load(x + i, lanes), splat(mean)), factor(i, lanes), shift(i, lanes)), y + i, lanes);
  };
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) write(i, kLanes);
  if (i < count) write(i, count - i);
}

void normalizeShare(const plugin::Call& call, const Normalization& work, Share rows) {
  // The statistics of a few short rows are found together, so that none waits for its own square root.
  constexpr int64_t kMostAtOnce = 4;
  const int64_t length = work.length;
  const int64_t atOnce = length <= 1024 ? kMostAtOnce : 1;
  const int64_t runs = length / work.run;
  const auto* scales = call.input(1).data<float>();
  const float* biases = call.input(2) ? call.input(2).data<float>() : nullptr;
  for (int64_t first = rows.first; first < rows.end; first += atOnce) {
    const int64_t count = std::min(atOnce, rows.end - first);
    const float* x = call.input(0).data<float>() + first * length;
    float* y = call.output(0).data<float>() + first * length;
    float means[kMostAtOnce] = {};
    float inverses[kMostAtOnce] = {};
    for (int64_t k = 0; work.hasMean && k < count; ++k) means[k] = meanOf<false>(x + k * length, length, 0);
    for (int64_t k = 0; k < count; ++k)
      inverses[k] = 1 / std::sqrt(meanOf<true>(x + k * length, length, means[k]) + work.epsilon);
    for (int64_t k = 0; k < count; ++k, x += length, y += length) {
      const int64_t own = runs == work.scales ? 0 : (first + k) * runs % work.scales;
      const Vector inverse = splat(inverses[k]);
      if (work.run == 1) {
        writeRun(
            x, y, length, means[k],
            [&](int64_t i, int64_t lanes) FERRULE_INLINED { return hn::Mul(load(scales + own + i, lanes), inverse); },
            [&](int64_t i, int64_t lanes) FERRULE_INLINED { return biases ? load(biases + own + i, lanes) : zeros(); });
      }
      for (int64_t run = 0; work.run > 1 && run < runs; ++run) {
        const Vector factor = hn::Mul(splat(scales[own + run]), inverse);
        const Vector shift = splat(biases != nullptr ? biases[own + run] : 0);
        writeRun(
            x + run * work.run, y + run * work.run, work.run, means[k],
            [&](int64_t /*i*/, int64_t /*lanes*/) FERRULE_INLINED { return factor; },
            [&](int64_t /*i*/, int64_t /*lanes*/) FERRULE_INLINED { return shift; });
      }
    }
  }
}

void normalizeRowsHere(const plugin::Call& call, const Normalization& work) {
  if (work.rows * work.length == 0) return;
  const int64_t tasks = tasksFor(call, work.rows, work.rows * (work.length / 4 + 40));
  call.parallelFor(tasks, [&](int64_t task, int /*worker*/) { normalizeShare(call, work, {work.rows, tasks, task}); });
}

}  // namespace
}  // namespace ferrule::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::dense {

HWY_EXPORT(normalizeRowsHere);

void normalizeRows(const plugin::Call& call, const Normalization& work) {
  HWY_DYNAMIC_DISPATCH(normalizeRowsHere)(call, work);
}

}  // namespace ferrule::dense
#endif
