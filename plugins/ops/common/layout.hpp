/// Changes of element type and of layout, for the CPU. The operators compute on float32 with channels last.
#pragma once

#include <hwy/cache_control.h>
#include <ferrule/plugin/call.hpp>

#include <cstddef>
#include <cstdint>

namespace ferrule::ops {

/// Points at float32, float16 or bfloat16 elements.
struct FloatPointer {
  FloatPointer(void* elements, DataType elementType) : data(elements), type(elementType) {}
  FloatPointer(float* floats) : FloatPointer(floats, DataType::kFloat32) {}
  FloatPointer(const plugin::TensorView& tensor) : FloatPointer(tensor.data(), tensor.type()) {}

  bool isFloat32() const { return type == DataType::kFloat32; }
  int64_t elementBytes() const { return isFloat32() ? 4 : 2; }
  FloatPointer operator+(int64_t count) const { return {static_cast<std::byte*>(data) + count * elementBytes(), type}; }

  void* data;
  DataType type;
};

/// At least one side is float32. Rounds to the nearest, ties to even.
void convert(FloatPointer from, int64_t count, FloatPointer to);

/// The elements as float32: where they are if they have that type, and otherwise converted into `scratch`.
inline const float* asFloat32(FloatPointer from, int64_t count, float* scratch) {
  if (from.isFloat32()) return static_cast<const float*>(from.data);
  convert(from, count, scratch);
  return scratch;
}

/// The most floats that a pixel may have with channels last: the limit of `depth` below.
inline constexpr int64_t kMostDepth = 32;

/// From `channels` planes to [pixel][depth]. Lanes past the channels become zero: left alone, they might be denormal,
/// and slow.
void toChannelsLast(FloatPointer planes, int64_t planeStride, int64_t channels, int64_t pixels, float* to,
                    int64_t depth);

/// The reverse. `from` has whole pixels of `depth` floats.
void toPlanes(const float* from, int64_t depth, int64_t channels, int64_t pixels, FloatPointer planes,
              int64_t planeStride);

/// The images of a tensor of four axes, which is dense and planar or has its channels last.
class Pixels {
 public:
  explicit Pixels(const plugin::TensorView& tensor)
      : first_(tensor), imageStride_(tensor.stride(0)), channelStride_(tensor.stride(1)), pitch_(tensor.stride(3)) {}

  /// From some channels to [pixel][depth], and back, as the two functions above. Pixels are counted row by row.
  void read(int64_t image, int64_t channel, int64_t channels, int64_t pixel, int64_t pixels, float* to,
            int64_t depth) const;
  void write(const float* from, int64_t depth, int64_t image, int64_t channel, int64_t channels, int64_t pixel,
             int64_t pixels) const;
  void prefetch(int64_t image, int64_t channel, int64_t channels, int64_t pixel, int64_t pixels) const;

 private:
  FloatPointer at(int64_t image, int64_t channel, int64_t pixel) const {
    return first_ + (image * imageStride_ + channel * channelStride_ + pixel * pitch_);
  }

  FloatPointer first_;
  int64_t imageStride_;
  int64_t channelStride_;
  int64_t pitch_;
};

/// Starts to bring `count` elements into the cache.
inline void prefetch(FloatPointer first, int64_t count) {
  const auto* bytes = static_cast<const std::byte*>(first.data);
  const auto intoLine = static_cast<int64_t>(reinterpret_cast<uintptr_t>(bytes) % 64);
  for (int64_t at = -intoLine; at < count * first.elementBytes(); at += 64) hwy::Prefetch(bytes + at);
}

/// For a count of bytes, as a formula or a number: so many that what follows them starts a cache line.
template <class Number>
Number wholeLines(Number bytes) {
  return (bytes + 63) / 64 * 64;
}

/// For numbers, what expr.hpp has for formulas: a workspace's layout is written once for both.
inline int64_t ceilDiv(int64_t count, int64_t size) {
  return (count + size - 1) / size;
}

}  // namespace ferrule::ops
