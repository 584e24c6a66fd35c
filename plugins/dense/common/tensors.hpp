/// Declares tensors within the kernels' limits, and gives their strides.
#pragma once

#include "common/formulas.hpp"

namespace ferrule::dense {

inline constexpr int kMostAxes = 8;
/// The most that a compact kernel takes.
inline constexpr int kFewAxes = 6;

constexpr Types operator|(Types a, Types b) {
  a.bits |= b.bits;
  return a;
}

inline constexpr Types kSignedIntegers{kInt8, kInt16, kInt32, kInt64};
inline constexpr Types kIntegers = kSignedIntegers | Types{kUInt8, kUInt16, kUInt32, kUInt64};
inline constexpr Types kNumbers = kFloats | kIntegers;

/// Requires few enough axes and elements. The kernels index with 32 bits, which a microcontroller does in one
/// instruction.
void requireIndexable(Definition& op, const Dims& dims);

Input denseInput(Definition& op, const char* name, Types types, InputOptions options = {});
/// Read in place, whatever its strides are.
Input stridedInput(Definition& op, const char* name, Types types, InputOptions options = {});

/// The layout of an output of `rank` axes. Only an image has a choice.
TensorLayout layoutFor(Definition& op, size_t rank);

/// For an operator whose tactic for the CPU needs channels last. It declares the input in the layout that it is given.
Input inputIn(Definition& op, Types types, TensorLayout layout);

Output denseOutput(Definition& op, const char* name, DataType type, const Dims& dims);
/// Written with any strides.
Output stridedOutput(Definition& op, const char* name, DataType type, const Dims& dims, OutputOptions options = {});

Dims stridesOf(const Input& input);
Dims stridesOf(const Output& output);
Dims denseStridesOf(const Definition& op, const Dims& dims);
/// A value for each axis, from the outermost in `layout` to the innermost.
Dims inMemoryOrder(Dims values, TensorLayout layout);
/// 1 where these strides leave no gap and follow `layout`, and otherwise 0.
Expr isDense(const Definition& op, const Dims& dims, const Dims& strides, TensorLayout layout = TensorLayout::kPlanar);
/// For a shape of `rank` axes that this one broadcasts to: 0 for each axis along which it is repeated.
Dims broadcastStrides(const Definition& op, const Dims& dims, const Dims& strides, size_t rank);
Dims broadcastStrides(const Definition& op, const Input& input, size_t rank);
/// The same, and requires that `input` broadcasts to `dims` without changing them.
Dims strideOver(Definition& op, const Input& input, const Dims& dims, const char* message);

/// Appends what `StridedLoop::read` takes: the axes `dims`, and each tensor's strides along them.
void appendLoop(const Definition& op, Dims& values, const Dims& dims, const std::vector<Dims>& strides);

/// The type that ONNX gives this number. Refuses the node if Ferrule has none.
DataType typeNumbered(int64_t number);
int elementSizeOf(const Input& input);
/// The bytes of `value` as an element of `type`.
int64_t bitsOf(float value, DataType type);

}  // namespace ferrule::dense
