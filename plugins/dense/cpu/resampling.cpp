// Each output pixel is made of a few input pixels, a vector of channels at a time.
#include <bit>
#include <cfloat>

#include "cpu/resampling.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/resampling.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include "cpu/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::dense::HWY_NAMESPACE {
namespace {

/// Calls `work(image, row)` for each row of `y`. A pixel takes about `cycles` for each of its vectors.
template <class Work>
void forEachRow(const plugin::Call& call, const Images& y, int64_t cycles, const Work& work) {
  shareRows(call, y, ceilDiv(y.channels, kLanes) * cycles, [&](Share share) {
    for (int64_t row = share.first; row < share.end; ++row) work(row / y.height, row % y.height);
  });
}

/// The pixels of a window that are within its image.
struct Patch {
  const float* first;
  int64_t rows;
  int64_t rowStep;
  int64_t columns;
  int64_t columnStep;
};

/// A maximum passes over NaN.
template <bool IsMax, int Vectors>
HWY_INLINE void poolVectors(const Patch& patch, int64_t channel, int64_t lanes, float divisor, float* to) {
  Vector results[Vectors];
  FERRULE_EACH (v, Vectors) results[v] = splat(IsMax ? -FLT_MAX : 0);
  for (int64_t row = 0; row < patch.rows; ++row) {
    const float* from = patch.first + row * patch.rowStep + channel;
    for (int64_t column = 0; column < patch.columns; ++column, from += patch.columnStep) {
      FERRULE_EACH (v, Vectors) {
        const Vector value = load(from + v * kLanes, lanes);
        results[v] = IsMax ? atLeast(results[v], value) : hn::Add(results[v], value);
      }
    }
  }
  FERRULE_EACH (v, Vectors)
    store(IsMax ? results[v] : hn::Div(results[v], splat(divisor)), to + channel + v * kLanes, lanes);
}

int64_t countedTaps(Sliding axis, int64_t step, int64_t within, int64_t end) {
  if (end < 0) return within;
  const int64_t padded = end + std::exchange(axis.before, 0);
  const auto [first, last] = axis.tapsWithin(step, padded);
  return last - first;
}

template <bool IsMax>
void poolRow(const PoolWork& work, int64_t image, int64_t row) {
  const Images& x = work.x;
  const auto [firstRow, endRow] = work.rows.tapsWithin(row, x.height);
  const int64_t countedRows = countedTaps(work.rows, row, endRow - firstRow, work.rowEnd);
  for (int64_t column = 0; column < work.y.width; ++column) {
    const auto [first, end] = work.columns.tapsWithin(column, x.width);
    const Patch patch{x.pixel(image, work.rows.start(row) + firstRow * work.rows.dilation,
                              work.columns.start(column) + first * work.columns.dilation),
                      endRow - firstRow, work.rows.dilation * x.rowStride, end - first,
                      work.columns.dilation * x.columnStride};
    const int64_t counted = IsMax ? 1 : countedRows * countedTaps(work.columns, column, end - first, work.columnEnd);
    const auto divisor = static_cast<float>(std::max<int64_t>(counted, 1));
    float* to = work.y.pixel(image, row, column);
    int64_t channel = 0;
    for (; channel + 4 * kLanes <= x.channels; channel += 4 * kLanes)
      poolVectors<IsMax, 4>(patch, channel, kLanes, divisor, to);
    for (; channel < x.channels; channel += kLanes)
      poolVectors<IsMax, 1>(patch, channel, x.channels - channel, divisor, to);
  }
}

void poolImagesHere(const plugin::Call& call, const PoolWork& work) {
  forEachRow(call, work.y, 4 + work.rows.taps * work.columns.taps,
             [&](int64_t image, int64_t row) { (work.isMax ? poolRow<true> : poolRow<false>)(work, image, row); });
}

void resizeRow(const ResizeWork& work, int64_t image, int64_t row) {
  const Images& x = work.x;
  const int32_t* down = work.rows + row * work.pitch;
  for (int64_t column = 0; column < work.y.width; ++column) {
    const int32_t* across = work.columns + column * work.pitch;
    const float* from = x.pixel(image, down[0], across[0]);
    float* to = work.y.pixel(image, row, column);
    if (down[1] == 1 && across[1] == 1) {
      copyRun(from, to, x.channels);
      continue;
    }
    for (int64_t channel = 0; channel < x.channels; channel += kLanes) {
      Vector sum = zeros();
      for (int32_t i = 0; i < down[1]; ++i) {
        for (int32_t j = 0; j < across[1]; ++j) {
          const Vector weight = splat(std::bit_cast<float>(down[2 + i]) * std::bit_cast<float>(across[2 + j]));
          sum = hn::MulAdd(weight, load(from + i * x.rowStride + j * x.columnStride + channel, x.channels - channel),
                           sum);
        }
      }
      store(sum, to + channel, x.channels - channel);
    }
  }
}

void resizeImagesHere(const plugin::Call& call, const ResizeWork& work) {
  forEachRow(call, work.y, 2 * work.pitch, [&](int64_t image, int64_t row) { resizeRow(work, image, row); });
}

}  // namespace
}  // namespace ferrule::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::dense {

HWY_EXPORT(poolImagesHere);
HWY_EXPORT(resizeImagesHere);

void poolImages(const plugin::Call& call, const PoolWork& work) {
  HWY_DYNAMIC_DISPATCH(poolImagesHere)(call, work);
}

void resizeImages(const plugin::Call& call, const ResizeWork& work) {
  HWY_DYNAMIC_DISPATCH(resizeImagesHere)(call, work);
}

}  // namespace ferrule::dense
#endif
