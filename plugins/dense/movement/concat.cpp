#include "movement/concat.hpp"

#include "movement/copy.hpp"

namespace ferrule::dense {
namespace {

/// ONNX Runtime ignores the other axes of an empty part, so they come from the first part that has elements.
Dims joinedShape(Definition& op, const std::vector<Input>& parts, int joined) {
  Dims dims = parts[0].shape();
  for (int axis = 0; axis < std::ssize(dims); ++axis) {
    if (axis == joined) {
      for (size_t i = 1; i < parts.size(); ++i) dims[axis] = dims[axis] + parts[i].dim(axis);
    } else if (parts.size() > 1) {
      for (size_t i = parts.size(); i-- > 0;) dims[axis] = select(parts[i].count(), parts[i].dim(axis), dims[axis]);
    }
  }
  const Expr isEmpty = equal(productOf(op, dims), 0);
  for (const Input& part : parts) {
    Expr fits = op.constant(1);
    for (int axis = 0; axis < part.rank(); ++axis) {
      if (axis != joined) fits = fits * equal(part.dim(axis), dims[axis]);
    }
    if (fits.constant() != 1)
      require(op, fits + equal(part.dim(joined), 0) + isEmpty, "its inputs differ in another axis");
  }
  return dims;
}

}  // namespace

void Concat::define(Definition& op) const {
  std::vector<Input> parts{stridedInput(op, "x", kAllTypes)};
  const DataType type = parts[0].type();
  const int rank = parts[0].rank();
  while (parts.size() < op.inputCount()) parts.push_back(stridedInput(op, "x", type, {.rank = rank}));
  const int joined = axisOf(axis, rank);
  const TensorLayout layout = layoutFor(op, rank);
  const Dims dims = joinedShape(op, parts, joined);
  const Output y = stridedOutput(op, "y", type, dims, {.layout = layout});
  const Expr isPlanar = isDense(op, dims, stridesOf(y));
  const Expr inner = productOf(op, dims, joined + 1, rank);

  std::vector<StridedCopy> copies;
  Expr start = op.constant(0);
  for (const Input& part : parts) {
    const Expr isNeeded = 1 - op.part(part, joined, start);
    const Expr toStart = start * y.stride(joined);
    const CopyOfRows rows{isPlanar * isDense(op, part.shape(), stridesOf(part)), part.dim(joined) * inner,
                          dims[joined] * inner};
    copies.push_back({part, y, part.shape(), stridesOf(part), stridesOf(y), 0, toStart, layout, isNeeded, rows});
    start = start + part.dim(joined);
  }
  declareCopies(op, copies);
}

}  // namespace ferrule::dense
