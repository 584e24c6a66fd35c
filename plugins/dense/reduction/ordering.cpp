#include "reduction/ordering.hpp"

#include "common/launch.hpp"
#include "ordering.kernel.h"

namespace ferrule::dense {
namespace {

constexpr Types kOrderedTypes{kFloat32, kInt32, kInt64};

}  // namespace

void ArgReduce::define(Definition& op) const {
  const Input x = denseInput(op, "data", kOrderedTypes);
  const int along = axisOf(axis, x.rank());
  Dims dims = x.shape();
  dims[along] = op.constant(1);
  if (keepsAxis == 0) dims.erase(dims.begin() + along);
  require(op, x.dim(along) + equal(productOf(op, dims), 0), "its axis is empty");
  const Output y = denseOutput(op, "y", kInt64, dims);
  op.kernels(kOrderingKernels);
  Launch launch(op, "findExtremes");
  launch.pass(x, y, x.type(), code, takesLast != 0 ? 1 : 0).denseRows(x.shape(), along, along + 1).declare();
}

void TopK::define(Definition& op) const {
  const Input x = denseInput(op, "x", kOrderedTypes);
  const Dims listed = listOrField(op, "k", {k});
  require(listed.size() == 1, "its k must be one number");
  const int along = axisOf(axis, x.rank());
  require(op, less(-1, listed[0]) * less(listed[0], x.dim(along) + 1), "its k must be from 0 to the size of its axis");
  Dims dims = x.shape();
  dims[along] = listed[0];
  const Output values = denseOutput(op, "values", x.type(), dims);
  const Output indices = denseOutput(op, "indices", kInt64, dims);
  op.kernels(kOrderingKernels);
  Launch launch(op, "takeTop");
  launch.pass(x, values, indices, x.type(), listed[0]);
  launch.pass(takesLargest != 0 ? 1 : 0).denseRows(x.shape(), along, along + 1).declare();
}

void CumSum::define(Definition& op) const {
  const Input x = denseInput(op, "x", kOrderedTypes);
  const Dims listed = op.list("axis", kInt64);
  require(listed.size() == 1, "its axis must be one number");
  const Expr along = axesOf(op, listed, x.rank())[0];
  Expr rows = op.constant(1);
  Expr length = op.constant(1);
  Expr inner = op.constant(1);
  for (int axis = 0; axis < x.rank(); ++axis) {
    rows = rows * select(equal(along, axis), 1, x.dim(axis));
    length = select(equal(along, axis), x.dim(axis), length);
    inner = inner * select(less(along, axis), x.dim(axis), 1);
  }
  const Output y = op.output("y", x.type(), x.shape(), {.overwrites = {x}});
  op.kernels(kOrderingKernels);
  Launch launch(op, "accumulate");
  launch.pass(x, y, x.type(), isExclusive != 0 ? 1 : 0, isReversed != 0 ? 1 : 0, length, inner).declare(rows);
}

}  // namespace ferrule::dense
