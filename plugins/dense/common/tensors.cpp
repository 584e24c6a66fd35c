#include "common/tensors.hpp"

#include <algorithm>
#include <bit>

#include "common/elements.h"

namespace ferrule::dense {

void requireIndexable(Definition& op, const Dims& dims) {
  require(dims.size() <= kMostAxes, "it takes at most 8 axes");
  // The last block's threads count past the last element.
  require(op, less(productOf(op, dims), INT32_MAX - 64), "a tensor must have fewer than 2^31 elements");
}

Input denseInput(Definition& op, const char* name, Types types, InputOptions options) {
  const Input input = op.input(name, types, options);
  if (input) requireIndexable(op, input.shape());
  return input;
}

Input stridedInput(Definition& op, const char* name, Types types, InputOptions options) {
  options.stridedAxes = kAnyStrides;
  return denseInput(op, name, types, options);
}

TensorLayout layoutFor(Definition& op, size_t rank) {
  return rank >= 3 ? op.chooseLayout() : TensorLayout::kPlanar;
}

Input inputIn(Definition& op, Types types, TensorLayout layout) {
  if (layout == TensorLayout::kPlanar) return stridedInput(op, "x", types);
  const Input x = denseInput(op, "x", types, {.layout = layout});
  require(x.rank() >= 3, "only an image has its channels last");
  return x;
}

Output denseOutput(Definition& op, const char* name, DataType type, const Dims& dims) {
  requireIndexable(op, dims);
  return op.output(name, type, dims);
}

Output stridedOutput(Definition& op, const char* name, DataType type, const Dims& dims, OutputOptions options) {
  requireIndexable(op, dims);
  options.strided = true;
  return op.output(name, type, dims, options);
}

Dims stridesOf(const Input& input) {
  return {input.abi().strides, input.abi().strides + input.rank()};
}

Dims stridesOf(const Output& output) {
  return {output.strides.begin(), output.strides.begin() + output.rank};
}

Dims denseStridesOf(const Definition& op, const Dims& dims) {
  Dims strides(dims.size());
  Expr inner = op.constant(1);
  for (size_t axis = dims.size(); axis-- > 0;) {
    strides[axis] = inner;
    inner = inner * dims[axis];
  }
  return strides;
}

Dims inMemoryOrder(Dims values, TensorLayout layout) {
  if (layout == TensorLayout::kChannelsLast && values.size() > 2)
    std::rotate(values.begin() + 1, values.begin() + 2, values.end());
  return values;
}

Expr isDense(const Definition& op, const Dims& dims, const Dims& strides, TensorLayout layout) {
  const Dims sizes = inMemoryOrder(dims, layout);
  const Dims given = inMemoryOrder(strides, layout);
  const Dims dense = denseStridesOf(op, sizes);
  Expr all = op.constant(1);
  for (size_t axis = 0; axis < sizes.size(); ++axis) {
    if (given[axis].node() != dense[axis].node())
      all = all * select(equal(sizes[axis], 1), 1, equal(given[axis], dense[axis]));
  }
  return all;
}

Dims broadcastStrides(const Definition& op, const Dims& dims, const Dims& strides, size_t rank) {
  Dims result = repeated(op, rank - dims.size(), 0);
  for (size_t axis = 0; axis < dims.size(); ++axis) result.push_back(select(equal(dims[axis], 1), 0, strides[axis]));
  return result;
}

Dims broadcastStrides(const Definition& op, const Input& input, size_t rank) {
  const bool isStrided = input.rank() > 0 && input.stride(0);
  return broadcastStrides(op, input.shape(), isStrided ? stridesOf(input) : denseStridesOf(op, input.shape()), rank);
}

Dims strideOver(Definition& op, const Input& input, const Dims& dims, const char* message) {
  require(input.rank() <= std::ssize(dims), message);
  for (int back = -1; back >= -input.rank(); --back)
    require(op, equal(input.dim(back), 1) + equal(input.dim(back), dims.end()[back]), message);
  return broadcastStrides(op, input, dims.size());
}

void appendLoop(const Definition& op, Dims& values, const Dims& dims, const std::vector<Dims>& strides) {
  values.insert(values.end(), {op.constant(std::ssize(dims)), op.constant(std::ssize(strides))});
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    values.push_back(dims[axis]);
    for (const Dims& tensor : strides) values.push_back(tensor[axis]);
  }
}

DataType typeNumbered(int64_t number) {
  const DataType type = number >= 0 && number <= INT32_MAX ? fromOnnx(static_cast<int32_t>(number)) : kNone;
  require(type != kNone, "its result would have a type that Ferrule does not have");
  return type;
}

int elementSizeOf(const Input& input) {
  return static_cast<int>(sizeOf(input.type()));
}

int64_t bitsOf(float value, DataType type) {
  if (type == kFloat64) return std::bit_cast<int64_t>(static_cast<double>(value));
  if (type == kFloat32) return floatBits(value);
  if (!isFloat(type)) return floatToInteger(value, static_cast<int>(type));
  UInt16 bits = 0;
  storeFloat(&bits, 0, type == kFloat16 ? TYPE_FLOAT16 : TYPE_BFLOAT16, value);
  return bits;
}

}  // namespace ferrule::dense
