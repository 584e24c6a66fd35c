#include "movement/pad.hpp"

#include <numeric>

#include "common/launch.hpp"
#include "movement/pad_modes.h"
#include "pad.kernel.h"

namespace ferrule::dense {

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
  for (int axis = 0; axis < rank; ++axis) {
    const Expr growth = heads[axis] + tails[axis];
    const Expr cropped = max(0 - heads[axis], 0);
    dims.push_back(x.dim(axis) + growth);
    if (growth.constant().value_or(-1) < 0) require(op, less(-1, dims.back()), "it crops more than there is");
    befores.push_back(max(heads[axis], 0));
    kept.push_back(x.dim(axis) - cropped + min(tails[axis], 0));
    if (cropped.constant() != 0) start = start + cropped * x.stride(axis);
    keepsAny = keepsAny * less(0, kept.back());
  }
  if (chosen != kPadConstant)
    require(op, keepsAny + equal(productOf(op, dims), 0), "only a constant can pad an empty axis");

  const TensorLayout layout = layoutFor(op, rank);
  const Output y = stridedOutput(op, "y", x.type(), dims, {.layout = layout});
  op.kernels(kPadKernels);
  Launch launch(op, "pad");
  launch.pass(x, filler, y, elementSizeOf(x), chosen, filler ? 1 : 0, Arg(bitsOf(value, x.type())));
  launch.pass(select(keepsAny, start, 0), rank).walk(dims, layout).axes(befores).axes(kept);
  launch.axes(stridesOf(x)).axes(stridesOf(y)).declare();
}

void declareWrapping(Definition& op, const Input& x, const Output& y, const Dims& dims) {
  op.kernels(kPadKernels);
  Launch launch(op, "pad");
  launch.pass(x, x, y, elementSizeOf(x), kPadWrap, 0, Arg(int64_t{0}), 0, x.rank());
  launch.walk(dims).axes({}).axes(x.shape()).axes(stridesOf(x)).axes(stridesOf(y)).declare();
}

}  // namespace ferrule::dense
