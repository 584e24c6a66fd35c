#include "movement/pad.hpp"

#include <bit>
#include <numeric>

#include "common/launch.hpp"
#include "cpu/moves.hpp"
#include "movement/pad_modes.h"
#include "pad.kernel.h"

namespace ferrule::dense {
namespace {

/// The tactic's values are whether it can be done by copies, the mode, the filler's bits, and each axis's padding
/// before.
constexpr size_t kFirstBefore = 3;

/// Fills `count` places along `axis` from `first` on, in all that the earlier axes' padding has made. The source moves
/// by `step` places for each.
void fillSlab(const Call& call, int axis, int64_t first, int64_t count, int64_t source, int64_t step,
              const float* filler) {
  const TensorView y = call.output(0);
  float* corner = y.data<float>();
  StridedLoop loop;
  for (int other = 0; other < y.rank(); ++other) {
    const int64_t stride = y.stride(other);
    const int64_t size = other < axis ? y.dim(other) : other == axis ? count : call.input(0).dim(other);
    if (other > axis) corner += call.value(kFirstBefore + other) * stride;
    loop.add({size, {stride, filler != nullptr ? 0 : stride * (other == axis ? step : 1)}});
  }
  copyStrided(call, loop, sizeof(float), filler != nullptr ? filler : corner + source * y.stride(axis),
              corner + first * y.stride(axis));
}

void padOnCpu(const Call& call) {
  if (call.value(0) == 0) return call.launch(0);
  const TensorView x = call.input(0);
  const TensorView y = call.output(0);
  float* inside = y.data<float>();
  StridedLoop loop;
  for (int axis = 0; axis < y.rank(); ++axis) {
    loop.add({x.dim(axis), {y.stride(axis), x.stride(axis)}});
    inside += call.value(kFirstBefore + axis) * y.stride(axis);
  }
  copyStrided(call, loop, sizeof(float), x.data<float>(), inside);

  const TensorView given = call.input(2);
  const float value = given ? *given.data<float>() : std::bit_cast<float>(static_cast<uint32_t>(call.value(2)));
  const float* filler = call.value(1) == kPadConstant ? &value : nullptr;
  const int64_t mirrors = call.value(1) == kPadReflect ? 1 : 0;
  for (int axis = 0; axis < y.rank(); ++axis) {
    const int64_t before = call.value(kFirstBefore + axis);
    const int64_t end = before + x.dim(axis);
    fillSlab(call, axis, 0, before, before + mirrors * before, -mirrors, filler);
    fillSlab(call, axis, end, y.dim(axis) - end, end - 1 - mirrors, -mirrors, filler);
  }
}

}  // namespace

void Pad::define(Definition& op) const {
  const int chosen = choiceOf("mode", mode, {"constant", "reflect", "edge", "wrap"});
  const Input x = stridedInput(op, "data", kAllTypes);
  const int rank = x.rank();
  const Dims amounts = listOrField(op, "pads", pads);
  const Input filler = op.input("constant_value", x.type(), {.optional = true});
  require(op, equal(filler.count(), 1), "its constant_value must be one number");
  Ints all(rank);
  std::iota(all.begin(), all.end(), 0);
  const Dims padded = axesOf(op, listOrField(op, "axes", all), rank);
  require(amounts.size() == 2 * padded.size(), "it needs two pads for each axis");
  requireDistinct(op, padded);
  const Dims heads = scattered(repeated(op, rank, 0), padded, std::span(amounts).first(padded.size()));
  const Dims tails = scattered(repeated(op, rank, 0), padded, std::span(amounts).last(padded.size()));

  Dims dims;
  Dims befores;
  Dims kept;
  Expr start = op.constant(0);
  Expr keepsAny = op.constant(1);
  Expr isSimple = op.constant(x.type() == kFloat32 && chosen != kPadWrap ? 1 : 0);
  for (int axis = 0; axis < rank; ++axis) {
    const Expr growth = heads[axis] + tails[axis];
    const Expr cropped = max(0 - heads[axis], 0);
    dims.push_back(x.dim(axis) + growth);
    if (growth.constant().value_or(-1) < 0) require(op, less(-1, dims.back()), "it crops more than there is");
    befores.push_back(max(heads[axis], 0));
    kept.push_back(x.dim(axis) - cropped + min(tails[axis], 0));
    if (cropped.constant() != 0) start = start + cropped * x.stride(axis);
    keepsAny = keepsAny * less(0, kept.back());
    isSimple = isSimple * less(-1, min(heads[axis], tails[axis]));
    if (chosen == kPadReflect) isSimple = isSimple * less(max(heads[axis], tails[axis]), x.dim(axis));
  }
  if (chosen != kPadConstant)
    require(op, keepsAny + equal(productOf(op, dims), 0), "only a constant can pad an empty axis");

  const TensorLayout layout = layoutFor(op, rank);
  const Output y = stridedOutput(op, "y", x.type(), dims, {.layout = layout});
  const auto launchKernel = [&] {
    Launch launch(op, "pad");
    launch.pass(x, filler, y, elementSizeOf(x), chosen, filler ? 1 : 0, Arg(bitsOf(value, x.type())));
    launch.pass(select(keepsAny, start, 0), rank).walk(dims, layout).axes(befores).axes(kept);
    launch.axes(stridesOf(x)).axes(stridesOf(y)).declare();
  };
  if (isSimple.constant() != 0) {
    Dims values{isSimple, op.constant(chosen), op.constant(bitsOf(value, kFloat32))};
    values.insert(values.end(), befores.begin(), befores.end());
    op.native<padOnCpu>({.values = values, .module = &kPadKernels});
    launchKernel();
  }
  op.kernels(kPadKernels);
  launchKernel();
}

void declareWrapping(Definition& op, const Input& x, const Output& y, const Dims& dims) {
  op.kernels(kPadKernels);
  Launch launch(op, "pad");
  launch.pass(x, x, y, elementSizeOf(x), kPadWrap, 0, Arg(int64_t{0}), 0, x.rank());
  launch.walk(dims).axes({}).axes(x.shape()).axes(stridesOf(x)).axes(stridesOf(y)).declare();
}

}  // namespace ferrule::dense
