/// Changes of element type and of layout, for the CPU. The operators compute on float32 with channels last.
#pragma once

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

/// Sets `to[column * toStride + row]` to `from[row * fromStride + column]`. At least one side is float32.
void transpose(FloatPointer from, int64_t fromStride, int64_t rows, int64_t columns, FloatPointer to, int64_t toStride);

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
