// `value` has channels last already. The corners of a batch of points are found with a point in each lane, and each
// row's corners are then summed with a channel in each lane. Where each pixel is read many times, as in an encoder, a
// task copies out one head and takes only its rows: what they read then fits in the cache, in whole lines.
#include "deform_attention_cpu.hpp"

#include <array>
#include <cstring>

#include "deform_attention_common.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "deform_attention/deform_attention_cpu.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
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

/// The `length` elements that an input has for each row, side by side as float32.
const float* gather(FloatPointer input, const AttentionRows& rows, int64_t length, float* scratch) {
  if (rows.step == 1) return asFloat32(input + rows.first * length, rows.count * length, scratch);
  for (int64_t i = 0; i < rows.count; ++i) {
    convert(input + (rows.first + i * rows.step) * length, length, scratch + i * length);
    prefetch(input + (rows.first + (rows.count + i) * rows.step) * length, length);
  }
  return scratch;
}

void findCorners(const plugin::Call& call, const AttentionRows& rows, int64_t points, const CornerArrays& corners) {
  const int64_t count = rows.count * points;
  const int64_t stride = corners.stride;
  const auto* heights = call.workspace<float>();
  const auto* widths = heights + stride;
  const auto* starts = call.workspace<int32_t>() + 2 * stride;
  float* widened = corners.weights + 4 * stride;
  const float* locations = gather(call.input(3), rows, 2 * points, widened);
  const float* weights = gather(call.input(4), rows, points, widened + 2 * stride);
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

/// Where an image's pixels are, in elements.
struct Pixels {
  const void* data;
  int64_t pitch;
  int64_t headStride;
};

/// Rows whose corners have been found.
struct Batch {
  const plugin::Call& call;
  AttentionRows rows;
  int64_t points;
  Pixels pixels;
  CornerArrays corners;
};

/// Sums `count` channels in `Vectors` vectors, of which the last may overlap the one before; or, with 0, in part of
/// one.
template <class T, int Vectors>
void sumChannels(const Batch& batch, int64_t channel, int64_t count) {
  constexpr int kCount = std::max(Vectors, 1);
  // An addition's latency is hidden by having about eight sums.
  constexpr int kSets = kCount <= 2 ? 4 : 2;
  const auto [call, rows, points, pixels, corners] = batch;
  const auto offsetOf = [&](int v) { return v + 1 == Vectors ? count - kLanes : v * kLanes; };
  const int64_t heads = call.input(0).dim(2);
  const int64_t depth = call.input(0).dim(3);
  const auto* zeros = reinterpret_cast<const T*>(call.workspace<float>() + 3 * corners.stride);
  T* to = call.output(0).data<T>() + rows.first * depth + channel;
  for (int64_t row = 0, head = rows.first % heads; row < rows.count; ++row, head = head + 1 < heads ? head + 1 : 0) {
    const T* first = static_cast<const T*>(pixels.data) + head * pixels.headStride + channel;
    // Pixel -1 is sent to the zeros by arithmetic: a branch would often be mispredicted.
    const int64_t toZeros = zeros - first + pixels.pitch;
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
        const T* from = first + (pixel * pixels.pitch + (pixel >> 63 & toZeros));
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
    to += rows.step * depth;
  }
}

template <class T>
void sumRows(const Batch& batch) {
  const int64_t depth = batch.call.input(0).dim(3);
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

Pixels pixelsFor(const plugin::TensorView& value, const Layout& layout, const AttentionRows& rows, std::byte* copy) {
  constexpr int64_t kPixelsAhead = 16;
  const int64_t depth = value.dim(3);
  const int64_t pitch = value.dim(2) * depth;
  const FloatPointer image = FloatPointer(value) + rows.image * value.dim(1) * pitch;
  if (rows.step == 1) return {image.data, pitch, depth};
  const FloatPointer head = image + rows.first % value.dim(2) * depth;
  for (int64_t pixel = 0, count = value.dim(1); pixel < count; ++pixel) {
    prefetch(head + (pixel + kPixelsAhead) * pitch, depth);
    std::memcpy(copy + pixel * layout.pixelBytes, (head + pixel * pitch).data, depth * head.elementBytes());
  }
  return {copy, layout.pixelBytes / head.elementBytes(), 0};
}

void attend(const plugin::Call& call, const Layout& layout, const AttentionRows& rows, int worker) {
  std::byte* scratch = call.workspace() + layout.scratchAt + worker * layout.scratchBytes;
  const CornerArrays corners{reinterpret_cast<int32_t*>(scratch), reinterpret_cast<float*>(scratch) + 4 * layout.stride,
                             layout.stride};
  const Pixels pixels = pixelsFor(call.input(0), layout, rows, scratch + layout.headAt);
  const int64_t points = call.input(4).dim(3) * call.input(4).dim(4);
  const DataType type = call.input(0).type();
  const auto sum = type == DataType::kFloat32   ? sumRows<float>
                   : type == DataType::kFloat16 ? sumRows<hwy::float16_t>
                                                : sumRows<hwy::bfloat16_t>;
  for (int64_t done = 0; done < rows.count; done += layout.batchRows) {
    const AttentionRows batch{rows.image, rows.first + done * rows.step, std::min(layout.batchRows, rows.count - done),
                              rows.step};
    findCorners(call, batch, points, corners);
    sum({call, batch, points, pixels, corners});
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
  const int64_t queries = call.input(4).dim(1);
  const int64_t levels = sizes.dim(0);
  const int64_t points = call.input(4).dim(4);
  const AttentionLayout<int64_t> layout(value.dim(1), queries, levels * points, value.dim(3),
                                        FloatPointer(value).elementBytes(), call.workers());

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

  if (call.output(0).count() == 0) return;

  // An image's rows fall into `step` sequences, each of which is cut into equal parts.
  const int64_t heads = value.dim(2);
  const int64_t partsOfHead = ceilDiv(call.workers(), value.dim(0) * heads);
  const bool copiesHeads = heads > 1 && partsOfHead <= layout.copies;
  const int64_t step = copiesHeads ? heads : 1;
  const int64_t length = queries * heads / step;
  const int64_t partRows = copiesHeads ? ceilDiv(length, partsOfHead) : layout.batchRows * kBatchesPerTask;
  const int64_t parts = ceilDiv(length, partRows);
  call.parallelFor(value.dim(0) * step * parts, [&](int64_t task, int worker) {
    const int64_t image = task / parts / step;
    const int64_t done = task % parts * partRows;
    const AttentionRows rows{image, (image * length + done) * step + task / parts % step,
                             std::min(partRows, length - done), step};
    HWY_DYNAMIC_DISPATCH(attend)(call, layout, rows, worker);
  });
}

}  // namespace ferrule::ops
#endif
