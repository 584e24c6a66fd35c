#include "movement/gather.hpp"

#include "common/elements.h"
#include "common/launch.hpp"
#include "gather.kernel.h"
#include "movement/copy.hpp"

namespace ferrule::dense {
namespace {

constexpr Types kIndexTypes{kInt32, kInt64};

/// `values`, with `replacement` in place of the one at `axis`.
Dims spliced(Dims values, int axis, const Dims& replacement) {
  values.insert(values.erase(values.begin() + axis), replacement.begin(), replacement.end());
  return values;
}

void defineGather(Definition& op, const Input& x, const Input& indices, int axis, const Dims& dims,
                  const Dims& xStrides, const Dims& indexStrides) {
  const Output y = denseOutput(op, "y", x.type(), dims);
  const int fault = op.fault("index {} is out of range");
  op.kernels(kGatherKernels);
  Launch launch(op, "gather");
  launch.pass(x, indices, y, Arg::report(), fault, elementSizeOf(x), indices.type(), x.dim(axis), x.stride(axis));
  launch.walk(dims).operand(xStrides).operand(indexStrides).declare();
}

}  // namespace

void Gather::define(Definition& op) const {
  const Input x = stridedInput(op, "data", kAllTypes);
  const Input indices = stridedInput(op, "indices", kIndexTypes);
  const int indexed = axisOf(axis, x.rank());
  const Dims xStrides = spliced(stridesOf(x), indexed, repeated(op, indices.rank(), 0));

  if (const TensorView known = indices.constant(); known && known.count() == 1) {
    const Expr index = op.constant(loadInteger(known.data(), 0, static_cast<int>(known.type())));
    const Expr place = select(less(index, 0), index + x.dim(indexed), index);
    require(op, less(-1, place) * less(place, x.dim(indexed)), "its index is out of range");
    const Dims dims = spliced(x.shape(), indexed, repeated(op, indices.rank(), 1));
    const Expr offset = select(x.count(), place * x.stride(indexed), 0);
    return declareCopies(op, {declareView(op, {x, xStrides, offset}, dims)});
  }
  const Dims indexStrides = spliced(repeated(op, x.rank(), 0), indexed, stridesOf(indices));
  defineGather(op, x, indices, indexed, spliced(x.shape(), indexed, indices.shape()), xStrides, indexStrides);
}

void GatherElements::define(Definition& op) const {
  const Input x = stridedInput(op, "data", kAllTypes);
  const Input indices = stridedInput(op, "indices", kIndexTypes, {.rank = x.rank()});
  const int indexed = axisOf(axis, x.rank());
  for (int other = 0; other < x.rank(); ++other) {
    if (other != indexed)
      require(op, less(indices.dim(other), x.dim(other) + 1), "its indices are larger than the data in another axis");
  }
  const Dims xStrides = spliced(stridesOf(x), indexed, repeated(op, 1, 0));
  defineGather(op, x, indices, indexed, indices.shape(), xStrides, stridesOf(indices));
}

}  // namespace ferrule::dense
