#include "movement/reshape.hpp"

#include "movement/copy.hpp"

namespace ferrule::dense {
namespace {

/// `x` in the shape `dims`. That is a view unless it merges two axes of `x` that are not contiguous with each other.
InputView reshapedView(const Definition& op, const Input& x, const Dims& dims) {
  // An axis's weight is the number of elements that one step along it passes.
  const Dims weights = denseStridesOf(op, x.shape());
  const Dims newWeights = denseStridesOf(op, dims);
  InputView view{x, newWeights, 0, op.constant(1)};
  Expr contiguous = op.constant(1);
  for (int axis = x.rank() - 1; axis >= 0; --axis) {
    const Expr isSingle = equal(x.dim(axis), 1);
    Expr isFine = isSingle + equal(x.stride(axis), contiguous);
    for (size_t each = 0; each < dims.size(); ++each) {
      isFine = isFine + equal(newWeights[each], weights[axis]);
      const Expr stride = x.stride(axis) * newWeights[each] / max(weights[axis], 1);
      view.strides[each] = select(isSingle + less(newWeights[each], weights[axis]), view.strides[each], stride);
    }
    view.when = select(isFine, view.when, 0);
    contiguous = select(isSingle, contiguous, x.stride(axis) * x.dim(axis));
  }
  return view;
}

void defineReshape(Definition& op, const Input& x, const Dims& dims) {
  requireIndexable(op, dims);
  const Output y = op.output("y", x.type(), dims, {.view = reshapedView(op, x, dims)});
  declareCopies(op, {{x, y, x.shape(), stridesOf(x), denseStridesOf(op, x.shape())}});
}

Expr productWithoutZeros(const Definition& op, const Dims& dims) {
  Expr product = op.constant(1);
  for (const Expr dim : dims) product = product * max(dim, 1);
  return product;
}

/// The size that -1 stands for, where the axes `others` must hold the rest of `held`.
Expr openSize(const Definition& op, const Dims& held, const Dims& others, bool allowsZero) {
  const Expr known = productOf(op, others);
  const bool mayBeEmpty = known.constant().value_or(0) == 0;
  if (!mayBeEmpty) return productOf(op, held) / known;
  if (!allowsZero) return productOf(op, held) / max(known, 1);
  // ONNX leaves this open. ONNX Runtime divides the sizes that are not 0.
  return select(known, productOf(op, held) / known, productWithoutZeros(op, held) / productWithoutZeros(op, others));
}

}  // namespace

void Identity::define(Definition& op) const {
  defineIdentity(op, stridedInput(op, "x", kAllTypes));
}

void Dropout::define(Definition& op) const {
  const Input x = stridedInput(op, "x", kAllTypes);
  op.input("ratio", kFloats | kFloat64, {.optional = true});
  const Input trains = op.input("training_mode", kBool, {.optional = true});
  const TensorView mode = trains.constant();
  require(!trains || (mode && mode.count() == 1 && *mode.data<uint8_t>() == 0), "it does not train");
  if (op.outputCount() < 2) return defineIdentity(op, x);

  const StridedCopy copy = declareView(op, {x, stridesOf(x)}, x.shape());
  const DataType maskType = code == kMaskOfZeros ? x.type() : kBool;
  const Output mask = denseOutput(op, "mask", maskType, x.shape());
  op.kernels(copyKernels());
  launchCopy(op, copy);
  launchFill(op, mask, maskType, x.shape(), code == kMaskOfTrue ? 1 : 0);
}

void Reshape::define(Definition& op) const {
  const Input x = stridedInput(op, "data", kAllTypes);
  const Dims wanted = op.list("shape", kInt64);
  require(wanted.size() <= kMostAxes, "it takes at most 8 axes");
  Dims dims = wanted;
  Dims held = x.shape();
  Dims others;
  Expr opens = op.constant(0);
  for (int axis = 0; axis < std::ssize(wanted); ++axis) {
    const Expr size = wanted[axis];
    const bool mayCopy = allowsZero == 0 && axis < x.rank();
    require(op, less(-2, size), "its shape has a size below -1");
    if (allowsZero == 0 && !mayCopy) require(op, size, "a 0 in its shape copies an axis that the input lacks");
    if (mayCopy) dims[axis] = select(size, size, x.dim(axis));
    // A copied axis cancels out, which keeps the formula of the open size simple.
    if (mayCopy && size.constant() == 0) {
      held[axis] = op.constant(1);
    } else {
      others.push_back(select(equal(size, -1), 1, dims[axis]));
    }
    opens = opens + equal(size, -1);
  }
  require(op, less(opens, 2), "its shape may have only one -1");
  if (opens.constant() != 0) {
    const Expr open = openSize(op, held, others, allowsZero != 0);
    for (size_t axis = 0; axis < dims.size(); ++axis) dims[axis] = select(equal(wanted[axis], -1), open, dims[axis]);
  }
  require(op, equal(productOf(op, dims), x.count()), "the new shape has another number of elements");
  defineReshape(op, x, dims);
}

void Flatten::define(Definition& op) const {
  const Input x = stridedInput(op, "x", kAllTypes);
  const int cut = axis == x.rank() ? x.rank() : axisOf(axis, x.rank());
  defineReshape(op, x, {productOf(op, x.shape(), 0, cut), productOf(op, x.shape(), cut, x.rank())});
}

void Squeeze::define(Definition& op) const {
  const Input x = stridedInput(op, "data", kAllTypes);
  const Dims listed = listOrField(op, "axes", axes);
  if (code == kInserts) {
    require(x.rank() + listed.size() <= kMostAxes, "it takes at most 8 axes");
    const Dims added = axesOf(op, listed, x.rank() + static_cast<int>(listed.size()));
    const InputView view{x, withAxes(op, stridesOf(x), added, 1)};
    return declareCopies(op, {declareView(op, view, withAxes(op, x.shape(), added, 1))});
  }
  require(!listed.empty(), "it must name its axes, or its rank would depend on the input's sizes");
  const Dims removed = axesOf(op, listed, x.rank());
  const Dims isRemoved = flagsOf(op, removed, x.rank());
  for (int axis = 0; axis < x.rank(); ++axis)
    require(op, select(isRemoved[axis], equal(x.dim(axis), 1), 1), "it can remove only axes of size 1");
  const InputView view{x, withoutAxes(op, stridesOf(x), removed)};
  declareCopies(op, {declareView(op, view, withoutAxes(op, x.shape(), removed))});
}

}  // namespace ferrule::dense
