// The corners of a batch of points are found with a point in each lane, and each row's corners are then summed with a
// channel in each lane.
#include "point_sums.hpp"

#include <array>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "deform_attention/point_sums.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

#include "common/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::ops::HWY_NAMESPACE {
namespace {

/// The corners of a batch's points, in four arrays of each kind.
struct CornerArrays {
  explicit CornerArrays(const PointBatch& batch)
      : pixels(reinterpret_cast<int32_t*>(batch.scratch)),
        weights(batch.scratch + 4 * batch.stride),
        stride(batch.stride) {}

  int32_t* pixels;
  float* weights;
  int64_t stride;
};

void findCorners(const PointBatch& batch) {
  const CornerArrays corners(batch);
  const int64_t count = batch.rows * batch.points;
  const int64_t stride = batch.stride;
  const float* heights = batch.table;
  const float* widths = heights + stride;
  const auto* starts = reinterpret_cast<const int32_t*>(widths + stride);
  const float* locations = batch.locations;
  const float* weights = batch.weights;
  const bool isCentred = batch.isCentred;
  const Floats floats;
  const Vector half = hn::Set(floats, 0.5F);
  for (int64_t i = 0; i < count; i += kLanes) {
    const int64_t left = count - i;
    const float* pairs = locations + 2 * i;
    const bool isWhole = left >= kLanes;
    const Vector lower = isWhole ? loadFloats(pairs) : loadFloats(pairs, 2 * left);
    const Vector upper = isWhole             ? loadFloats(pairs + kLanes)
                         : 2 * left > kLanes ? loadFloats(pairs + kLanes, 2 * left - kLanes)
                                             : hn::Zero(floats);
    const Vector height = hn::Load(floats, heights + i);
    const Vector width = hn::Load(floats, widths + i);
    const auto inPixels = [&](Vector location, Vector size) HWY_ATTR {
      return hn::Sub(hn::Mul(isCentred ? hn::MulAdd(location, half, half) : location, size), half);
    };
    storeCorners(inPixels(hn::ConcatOdd(floats, upper, lower), height),
                 inPixels(hn::ConcatEven(floats, upper, lower), width),
                 isWhole ? loadFloats(weights + i) : loadFloats(weights + i, left), height, width,
                 hn::Load(Ints(), starts + i), corners.pixels + i, corners.weights + i, stride);
  }
}

/// Sums `count` channels in `Vectors` vectors, of which the last may overlap the one before; or, with 0, in part of
/// one.
template <class T, int Vectors>
void sumChannels(const PointBatch& batch, int64_t channel, int64_t count) {
  constexpr int kCount = std::max(Vectors, 1);
  // An addition's latency is hidden by having about eight sums.
  constexpr int kSets = kCount <= 2 ? 4 : 2;
  const auto offsetOf = [&](int v) { return v + 1 == Vectors ? count - kLanes : v * kLanes; };
  const CornerArrays corners(batch);
  const int64_t points = batch.points;
  const int64_t pitch = batch.pitch;
  const auto* zeros = reinterpret_cast<const T*>(batch.table + 3 * corners.stride);
  T* to = static_cast<T*>(batch.sums) + channel;
  for (int64_t row = 0, head = batch.firstHead; row < batch.rows; ++row, head = head + 1 < batch.heads ? head + 1 : 0) {
    const T* first = static_cast<const T*>(batch.pixels.data) + head * batch.headStride + channel;
    // Pixel -1 is sent to the zeros by arithmetic: a branch would often be mispredicted.
    const int64_t toZeros = zeros - first + pitch;
    hwy::Prefetch(to);
    hwy::Prefetch(to + count - 1);
    Vector sums[kSets][kCount];
    HWY_UNROLL(8)
    for (int i = 0; i < kSets * kCount; ++i) sums[i / kCount][i % kCount] = hn::Zero(Floats());
    for (int64_t point = row * points; point < (row + 1) * points; ++point) {
      HWY_UNROLL(4)
      for (int corner = 0; corner < 4; ++corner) {
        const int64_t pixel = corners.pixels[corner * corners.stride + point];
        const Vector weight = hn::Set(Floats(), corners.weights[corner * corners.stride + point]);
        const T* from = first + (pixel * pitch + (pixel >> 63 & toZeros));
        HWY_UNROLL(4)
        for (int v = 0; v < kCount; ++v) {
          Vector& sum = sums[corner % kSets][v];
          sum = hn::MulAdd(weight, Vectors > 0 ? loadFloats(from + offsetOf(v)) : loadFloats(from, count), sum);
        }
      }
    }
    HWY_UNROLL(4)
    for (int v = 0; v < kCount; ++v) {
      HWY_UNROLL(4)
      for (int set = 1; set < kSets; ++set) sums[0][v] = hn::Add(sums[0][v], sums[set][v]);
      storeFloats(sums[0][v], to + offsetOf(v), Vectors > 0 ? kLanes : count);
    }
    to += batch.sumStride;
  }
}

template <class T>
void sumRows(const PointBatch& batch) {
  const int64_t depth = batch.depth;
  if (depth < kLanes) return sumChannels<T, 0>(batch, 0, depth);
  for (int64_t channel = 0, count = 0; channel < depth; channel += count) {
    channel = std::min(channel, depth - kLanes);
    count = std::min(depth - channel, 4 * kLanes);
    if (count > 3 * kLanes) {
      sumChannels<T, 4>(batch, channel, count);
    } else if constexpr (hwy::IsSame<T, float>()) {
      constexpr std::array kByVectors{sumChannels<T, 1>, sumChannels<T, 2>, sumChannels<T, 3>};
      kByVectors[ceilDiv(count, kLanes) - 1](batch, channel, count);
    } else {
      count = kLanes;  // An instance for each count would double the time to compile this file.
      sumChannels<T, 1>(batch, channel, count);
    }
  }
}

void sumBatch(const PointBatch& batch) {
  findCorners(batch);
  if (batch.pixels.isFloat32()) return sumRows<float>(batch);
  batch.pixels.type == DataType::kFloat16 ? sumRows<hwy::float16_t>(batch) : sumRows<hwy::bfloat16_t>(batch);
}

}  // namespace
}  // namespace ferrule::ops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::ops {
namespace {

HWY_EXPORT(sumBatch);

}  // namespace

void sumPoints(const PointBatch& batch) {
  HWY_DYNAMIC_DISPATCH(sumBatch)(batch);
}

void copyHead(FloatPointer head, int64_t pitch, int64_t count, int64_t depth, FloatPointer copy, int64_t copyPitch) {
  constexpr int64_t kPixelsAhead = 16;
  for (int64_t pixel = 0; pixel < count; ++pixel) {
    prefetch(head + (pixel + kPixelsAhead) * pitch, depth);
    if (head.type == copy.type) {
      std::memcpy((copy + pixel * copyPitch).data, (head + pixel * pitch).data, depth * head.elementBytes());
    } else {
      convert(head + pixel * pitch, depth, copy + pixel * copyPitch);
    }
  }
}

}  // namespace ferrule::ops
#endif
