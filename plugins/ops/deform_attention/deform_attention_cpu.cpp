// `value` has channels last already. The corners of a batch of points are found with a point in each lane, and each
// row's corners are then summed with a channel in each lane.
#include "deform_attention_cpu.hpp"

#include "deform_attention_common.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "deform_attention/deform_attention_cpu.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include "common/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::ops::HWY_NAMESPACE {
namespace {

using Layout = AttentionLayout<int64_t>;

/// The corners of a run of points, in four arrays of each kind.
struct CornerArrays {
  int32_t* pixels;
  float* weights;
  int64_t stride;
};

/// Finds the corners of the `count` points from `first` on, which starts a row.
void findCorners(const plugin::Call& call, int64_t first, int64_t count, const CornerArrays& corners) {
  const int64_t stride = corners.stride;
  const auto* heights = call.workspace<float>();
  const auto* widths = heights + stride;
  const auto* starts = call.workspace<int32_t>() + 2 * stride;
  float* widened = corners.weights + 4 * stride;
  const float* locations = asFloat32(FloatPointer(call.input(3)) + 2 * first, 2 * count, widened);
  const float* weights = asFloat32(FloatPointer(call.input(4)) + first, count, widened + 2 * stride);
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
    storeCorners(hn::Sub(hn::Mul(hn::ConcatOdd(floats, upper, lower), height), half),
                 hn::Sub(hn::Mul(hn::ConcatEven(floats, upper, lower), width), half),
                 isWhole ? loadFloats(weights + i) : loadFloats(weights + i, left), height, width,
                 hn::Load(Ints(), starts + i), corners.pixels + i, corners.weights + i, stride);
  }
}

/// Sums `Vectors` vectors of channels over a row's corners; or, with 0, the `count` channels of less than a vector.
template <int Vectors, class T>
HWY_INLINE void sumChannels(const CornerArrays& corners, int64_t points, const T* value, int64_t pitch, const T* zeros,
                            T* to, int64_t count = kLanes) {
  constexpr int kCount = std::max(Vectors, 1);
  // An addition's latency is hidden by having eight sums, or one for each corner.
  constexpr int kSets = std::clamp(8 / kCount, 1, 4);
  Vector sums[kSets][kCount];
  HWY_UNROLL(8)
  for (int i = 0; i < kSets * kCount; ++i) sums[i / kCount][i % kCount] = hn::Zero(Floats());
  for (int64_t point = 0; point < points; ++point) {
    HWY_UNROLL(4)
    for (int corner = 0; corner < 4; ++corner) {
      const int64_t pixel = corners.pixels[corner * corners.stride + point];
      const Vector weight = hn::Set(Floats(), corners.weights[corner * corners.stride + point]);
      const T* from = pixel < 0 ? zeros : value + pixel * pitch;
      HWY_UNROLL(8)
      for (int v = 0; v < kCount; ++v) {
        Vector& sum = sums[corner % kSets][v];
        sum = hn::MulAdd(weight, Vectors > 0 ? loadFloats(from + v * kLanes) : loadFloats(from, count), sum);
      }
    }
  }
  HWY_UNROLL(8)
  for (int v = 0; v < kCount; ++v) {
    HWY_UNROLL(4)
    for (int set = 1; set < kSets; ++set) sums[0][v] = hn::Add(sums[0][v], sums[set][v]);
    storeFloats(sums[0][v], to + v * kLanes, count);
  }
}

template <class T>
void sumRows(const plugin::Call& call, int64_t image, int64_t first, int64_t count, CornerArrays corners) {
  constexpr int64_t kWide = 32;
  const plugin::TensorView value = call.input(0);
  const int64_t heads = value.dim(2);
  const int64_t depth = value.dim(3);
  const int64_t pitch = heads * depth;
  const int64_t points = call.input(4).dim(3) * call.input(4).dim(4);
  const T* pixels = value.data<T>() + image * value.dim(1) * pitch;
  const auto* zeros = reinterpret_cast<const T*>(call.workspace<float>() + 3 * corners.stride);
  T* to = call.output(0).data<T>() + first * depth;
  for (int64_t row = 0, head = first % heads; row < count; ++row, head = head + 1 < heads ? head + 1 : 0) {
    const T* from = pixels + head * depth;
    int64_t c = 0;
    for (; c + kWide <= depth; c += kWide) sumChannels<kWide / kLanes>(corners, points, from + c, pitch, zeros, to + c);
    for (; c + kLanes <= depth; c += kLanes) sumChannels<1>(corners, points, from + c, pitch, zeros, to + c);
    if (c < depth) sumChannels<0>(corners, points, from + c, pitch, zeros, to + c, depth - c);
    to += depth;
    corners.pixels += points;
    corners.weights += points;
  }
}

/// The rows from `first` up to `end` are all of one image.
void attend(const plugin::Call& call, const Layout& layout, int64_t image, int64_t first, int64_t end, int worker) {
  auto* pixels = reinterpret_cast<int32_t*>(call.workspace() + layout.scratchAt + worker * layout.scratchBytes);
  const CornerArrays corners{pixels, reinterpret_cast<float*>(pixels + 4 * layout.stride), layout.stride};
  const int64_t points = call.input(4).dim(3) * call.input(4).dim(4);
  const DataType type = call.input(0).type();
  const auto sum = type == DataType::kFloat32   ? sumRows<float>
                   : type == DataType::kFloat16 ? sumRows<hwy::float16_t>
                                                : sumRows<hwy::bfloat16_t>;
  for (int64_t row = first; row < end; row += layout.batchRows) {
    const int64_t count = std::min(layout.batchRows, end - row);
    findCorners(call, row * points, count * points, corners);
    sum(call, image, row, count, corners);
  }
}

}  // namespace
}  // namespace ferrule::ops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::ops {
namespace {

HWY_EXPORT(attend);

/// Small enough to balance the threads, and large enough to be worth handing over.
constexpr int64_t kBatchesPerTask = 8;

}  // namespace

void deformAttentionOnCpu(const plugin::Call& call) {
  const plugin::TensorView value = call.input(0);
  const plugin::TensorView sizes = call.input(1);
  const plugin::TensorView starts = call.input(2);
  const int64_t levels = sizes.dim(0);
  const int64_t points = call.input(4).dim(4);
  const AttentionLayout<int64_t> layout(levels * points, value.dim(3), call.workers());

  std::fill_n(call.workspace(), layout.scratchAt, std::byte{});
  for (int64_t index = 0; index < levels; ++index) {
    const Level level = loadLevel(sizes.data(), static_cast<int>(sizes.type()), starts.data(),
                                  static_cast<int>(starts.type()), index, value.dim(1));
    if (level.start < 0) return call.fault(ATTENTION_FAULT_LEVEL, index);
    for (int64_t row = 0; row < layout.batchRows; ++row) {
      const int64_t at = (row * levels + index) * points;
      std::fill_n(call.workspace<float>() + at, points, static_cast<float>(level.height));
      std::fill_n(call.workspace<float>() + layout.stride + at, points, static_cast<float>(level.width));
      std::fill_n(call.workspace<int32_t>() + 2 * layout.stride + at, points, level.start);
    }
  }

  const int64_t rows = call.input(4).dim(1) * value.dim(2);
  const int64_t taskRows = layout.batchRows * kBatchesPerTask;
  const int64_t tasks = ceilDiv(rows, taskRows);
  call.parallelFor(value.dim(0) * tasks, [&](int64_t task, int worker) {
    const int64_t image = task / tasks;
    const int64_t first = image * rows + task % tasks * taskRows;
    HWY_DYNAMIC_DISPATCH(attend)(call, layout, image, first, std::min(first + taskRows, (image + 1) * rows), worker);
  });
}

}  // namespace ferrule::ops
#endif
