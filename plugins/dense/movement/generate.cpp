#include "movement/generate.hpp"

#include <algorithm>
#include <cmath>
#include <utility>

#include "common/launch.hpp"
#include "cpu/moves.hpp"
#include "movement/copy.hpp"

namespace ferrule::dense {
namespace {

void defineList(Definition& op, const Dims& dims, const Dims& values) {
  require(values.size() <= kMostAxes, "it takes at most 8 axes");
  const Output y = op.output("y", kInt64, dims);
  op.kernels(copyKernels());
  Launch launch(op, "writeList");
  launch.pass(y);
  for (size_t i = 0; i < kMostAxes; ++i) launch.pass(Arg(i < values.size() ? values[i] : 0));
  launch.declare(productOf(op, dims));
}

/// Its value has the element in its first bytes.
void fillOnCpu(const Call& call) {
  const TensorView y = call.output(0);
  const auto size = static_cast<int64_t>(sizeOf(y.type()));
  alignas(int64_t) std::byte element[sizeof(int64_t)];
  std::memcpy(element, call.abi().values, sizeof element);
  StridedLoop loop;
  loop.add({y.count(), {1, 0}});
  copyStrided(call, loop, size, element, y.data());
}

/// Its values are the first integer and the step.
template <class Integer>
void countOnCpu(const Call& call) {
  auto next = static_cast<Integer>(call.value(0));
  for (Integer& each : std::span(call.output(0).data<Integer>(), call.output(0).count()))
    each = std::exchange(next, next + static_cast<Integer>(call.value(1)));
}

Expr floatSubtract(Expr a, Expr b) {
  return floatAdd(a, floatMultiply(b, Expr::fromFloat(-1)));
}

/// A number as the sum of two floats.
struct TwoFloats {
  Expr high;
  Expr low;
};

TwoFloats exactDifference(Expr a, Expr b) {
  const Expr rounded = floatSubtract(a, b);
  const Expr taken = floatSubtract(a, rounded);
  return {rounded, floatAdd(floatSubtract(a, floatAdd(rounded, taken)), floatSubtract(taken, b))};
}

/// Each half has at most 12 bits, so a product of two is exact.
TwoFloats halvesOf(Expr value) {
  const Expr scaled = floatMultiply(value, Expr::fromFloat(4097));
  const Expr high = floatSubtract(scaled, floatSubtract(scaled, value));
  return {high, floatSubtract(value, high)};
}

TwoFloats exactProduct(Expr a, Expr b) {
  const Expr rounded = floatMultiply(a, b);
  const TwoFloats left = halvesOf(a);
  const TwoFloats right = halvesOf(b);
  Expr lost = floatSubtract(floatMultiply(left.high, right.high), rounded);
  lost = floatAdd(lost, floatMultiply(left.high, right.low));
  lost = floatAdd(lost, floatMultiply(left.low, right.high));
  return {rounded, floatAdd(lost, floatMultiply(left.low, right.low))};
}

/// ceil((limit - start) / delta). ONNX Runtime works that out in float64, where 0.3F / 0.1F is above 3. So this takes
/// the nearest whole quotient in float32, and corrects it by the exact remainder.
Expr floatRangeLength(Expr start, Expr limit, Expr delta) {
  const TwoFloats span = exactDifference(limit, start);
  const Expr nearest = toInteger(floatAdd(floatDivide(span.high, delta), Expr::fromFloat(0.5F)));
  const TwoFloats covered = exactProduct(toFloat(nearest), delta);
  const Expr remainder = floatAdd(floatSubtract(span.high, covered.high), floatSubtract(span.low, covered.low));
  const Expr more = floatDivide(remainder, delta);
  // The bits of a positive float are a positive integer.
  return nearest + toInteger(more) + less(0, floatSubtract(more, toFloat(toInteger(more))));
}

Expr numberOf(const ListInput& list) {
  require(list.size() == 1, "its start, limit and delta must each be one number");
  return list[0];
}

}  // namespace

void Shape::define(Definition& op) const {
  const Dims dims = op.shapeInput("data").shape();
  const int64_t rank = std::ssize(dims);
  const auto placeOf = [&](int64_t axis) { return std::clamp<int64_t>(axis < 0 ? axis + rank : axis, 0, rank); };
  const Dims chosen(dims.begin() + placeOf(start), dims.begin() + std::max(placeOf(start), placeOf(end)));
  defineList(op, {op.constant(std::ssize(chosen))}, chosen);
}

void Size::define(Definition& op) const {
  defineList(op, {}, {op.shapeInput("data").count()});
}

void ConstantOfShape::define(Definition& op) const {
  const bool isInteger = !integerValue.empty();
  const size_t numbers = value.size() + integerValue.size();
  require(numbers <= 1 && (numbers == 0 || valueType != 0), "its value must be one number, with a value_type");
  const DataType type = valueType != 0 ? typeNumbered(valueType) : kFloat32;
  const float real = value.empty() ? 0 : value[0];
  require(type != kFloat64, "its value must not be a float64");
  require(isFloat(type) ? !isInteger : std::fabs(real) < 0x1p24F,
          "a float must be given as value, and a large integer as value_int");

  const Dims dims = op.list("shape", kInt64);
  for (const Expr size : dims) require(op, less(-1, size), "its shape has a negative size");
  const Output y = denseOutput(op, "y", type, dims);
  const int64_t bits = isInteger ? integerValue[0] : bitsOf(real, type);
  op.native<fillOnCpu>({.values = {bits}});
  op.kernels(copyKernels());
  launchFill(op, y, type, dims, bits);
}

void Range::define(Definition& op) const {
  const DataType type = typeNumbered(valueType);
  require(type != kFloat64 && type != kUInt64 && type != kBool, "it does not count in float64, uint64 or bool");
  require(stashType == FERRULE_FLOAT32, "its stash_type must be float32");
  const DataType wide = isFloat(type) ? kFloat32 : kInt64;
  const Expr start = numberOf(op.list("start", wide));
  const Expr limit = numberOf(op.list("limit", wide));
  const Expr delta = numberOf(op.list("delta", wide));
  // The bits of -0.0 are those of the least int32.
  require(op, isFloat(type) ? delta % INT32_MIN : delta, "its delta is 0");
  const Dims dims{max(isFloat(type) ? floatRangeLength(start, limit, delta) : ceilDiv(limit - start, delta), 0)};
  const Output y = denseOutput(op, "y", type, dims);
  if (type == kInt32) op.native<countOnCpu<uint32_t>>({.values = {start, delta}});
  if (type == kInt64) op.native<countOnCpu<uint64_t>>({.values = {start, delta}});
  op.kernels(copyKernels());
  if (isFloat(type)) {
    Launch(op, "countUpFloats").pass(y, type, start, delta).declare(dims[0]);
  } else {
    launchFill(op, y, type, dims, start, delta);
  }
}

}  // namespace ferrule::dense
