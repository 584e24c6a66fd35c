#include "movement/slice.hpp"

#include <numeric>

#include "movement/copy.hpp"

namespace ferrule::dense {
namespace {

/// The elements that a slice takes along one axis.
struct Cut {
  Expr first;
  Expr count;
};

/// Counts a negative `bound` from the end, and keeps it from `least` to `most`.
Expr boundWithin(Expr bound, Expr size, int least, Expr most) {
  return select(less(bound, 0), max(bound + size, least), min(bound, most));
}

Cut forwardCut(Expr size, Expr start, Expr end, Expr step) {
  const bool isFromFirst = start.constant() == 0;
  // No axis is that long.
  const bool isToLast = end.constant().value_or(0) >= INT32_MAX;
  const Expr first = isFromFirst ? start : boundWithin(start, size, 0, size);
  const Expr length = (isToLast ? size : boundWithin(end, size, 0, size)) - first;
  return {first, ceilDiv(isFromFirst || isToLast ? length : max(length, 0), step)};
}

Cut backwardCut(Expr size, Expr start, Expr end, Expr step) {
  const Expr first = min(boundWithin(start, size, 0, size), size - 1);
  // ONNX Runtime takes the largest integers for "as far as it goes" in either direction.
  const Expr isOpen = equal(end, INT32_MAX) + equal(end, INT64_MAX);
  const Expr stop = select(isOpen, -1, boundWithin(end, size, -1, size));
  return {first, ceilDiv(max(first - stop, 0), 0 - step)};
}

Cut cutOf(Expr size, Expr start, Expr end, Expr step) {
  if (step.constant() > 0) return forwardCut(size, start, end, step);
  if (step.constant()) return backwardCut(size, start, end, step);
  const Cut forward = forwardCut(size, start, end, step);
  const Cut backward = backwardCut(size, start, end, step);
  const Expr isForward = less(0, step);
  return {select(isForward, forward.first, backward.first), select(isForward, forward.count, backward.count)};
}

/// An empty view starts with its tensor, since its own start may lie outside.
Expr startOfView(const Definition& op, const Dims& dims, Expr offset) {
  return offset.constant() == 0 ? offset : select(productOf(op, dims), offset, 0);
}

}  // namespace

void Slice::define(Definition& op) const {
  const Input x = stridedInput(op, "data", kAllTypes);
  const int rank = x.rank();
  const Dims listedStarts = listOrField(op, "starts", starts);
  const Dims listedEnds = listOrField(op, "ends", ends);
  const size_t count = listedStarts.size();
  Ints leading(count);
  std::iota(leading.begin(), leading.end(), 0);
  const Dims listedAxes = listOrField(op, "axes", axes.empty() ? leading : axes);
  const Dims listedSteps = listOrField(op, "steps", Ints(count, 1));
  require(listedEnds.size() == count && listedAxes.size() == count && listedSteps.size() == count,
          "its starts, ends, axes and steps differ in length");
  const Dims sliced = axesOf(op, listedAxes, rank);
  requireDistinct(op, sliced);
  for (const Expr step : listedSteps) require(op, step, "one of its steps is 0");

  const Dims allStarts = scattered(repeated(op, rank, 0), sliced, listedStarts);
  const Dims allEnds = scattered(repeated(op, rank, INT64_MAX), sliced, listedEnds);
  const Dims allSteps = scattered(repeated(op, rank, 1), sliced, listedSteps);
  Dims dims;
  InputView view{x, {}, op.constant(0), op.constant(1)};
  for (int axis = 0; axis < rank; ++axis) {
    const Expr step = min(max(allSteps[axis], -INT32_MAX), INT32_MAX);
    const Cut cut = cutOf(x.dim(axis), allStarts[axis], allEnds[axis], step);
    dims.push_back(cut.count);
    // A step that is never taken may be too long for 32 bits.
    view.strides.push_back(x.stride(axis) * (step.constant() == 1 ? step : select(less(1, cut.count), step, 1)));
    if (cut.first.constant() != 0) view.offset = view.offset + cut.first * x.stride(axis);
    view.when = select(less(0, step), view.when, 0);
  }
  view.offset = startOfView(op, dims, view.offset);
  declareCopies(op, {declareView(op, view, dims, layoutFor(op, rank))});
}

void Split::define(Definition& op) const {
  const Input x = stridedInput(op, "x", kAllTypes);
  const int cut = axisOf(axis, x.rank());
  Dims sizes = listOrField(op, "split", split);
  const bool isEven = sizes.empty();
  if (isEven) sizes = evenSizes(op, x.dim(cut));
  require(op.outputCount() == 0 || op.outputCount() == sizes.size(), "it needs a size for each output");

  const TensorLayout layout = layoutFor(op, x.rank());
  std::vector<StridedCopy> copies;
  Dims dims = x.shape();
  Expr start = op.constant(0);
  for (const Expr size : sizes) {
    require(op, less(-1, size), "one of its parts has a negative size");
    dims[cut] = size;
    const Expr offset = start.constant() == 0 ? start : startOfView(op, dims, start * x.stride(cut));
    copies.push_back(declareView(op, {x, stridesOf(x), offset}, dims, layout));
    start = start + size;
  }
  require(op, equal(start, x.dim(cut)),
          isEven ? "its axis does not split evenly" : "its parts do not make up the axis");
  declareCopies(op, copies);
}

/// With `num_outputs`, the last part may be smaller.
Dims Split::evenSizes(const Definition& op, Expr whole) const {
  const int64_t count = outputs != 0 ? outputs : static_cast<int64_t>(op.outputCount());
  require(count >= 1 && count <= 1 << 16, "it needs the sizes of its parts, or their number");
  Dims sizes(count, outputs != 0 ? ceilDiv(whole, count) : whole / count);
  if (outputs > 1) sizes.back() = whole - sizes[0] * (count - 1);
  return sizes;
}

}  // namespace ferrule::dense
