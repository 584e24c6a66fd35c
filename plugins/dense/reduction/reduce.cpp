#include "reduction/reduce.hpp"

#include <algorithm>

#include "common/launch.hpp"
#include "cpu/loops.hpp"
#include "reduce.kernel.h"

namespace ferrule::dense {
namespace {

/// Its values are its code, and the output's stride along each axis of the input.
void reduceOnCpu(const Call& call) {
  const TensorView x = call.input(0);
  StridedLoop loop;
  for (int axis = 0; axis < x.rank(); ++axis) loop.add({x.dim(axis), {x.stride(axis), call.value(1 + axis)}});
  const Reducer reducer = call.value(0) == kReduceMax    ? Reducer::kMax
                          : call.value(0) == kReduceMean ? Reducer::kMean
                                                         : Reducer::kSum;
  if (!reduceStrided(call, reducer, loop)) call.launch(0);
}

struct Reduction {
  int code;
  Input x;
  Dims isReduced;
  float power = 1;
  Output y{};
  Dims yStrides = {};  ///< Along the axes of `x`.

  /// The shape of `x`, with 1 for each reduced axis.
  Dims keptShape() const {
    Dims dims = x.shape();
    for (size_t axis = 0; axis < dims.size(); ++axis) dims[axis] = select(isReduced[axis], 1, dims[axis]);
    return dims;
  }

  void declareKeptShape(Definition& op) {
    y = stridedOutput(op, "y", x.type(), keptShape(), {.layout = layoutFor(op, x.rank())});
    yStrides = stridesOf(y);
  }

  /// Gives 1 where the compact kernel does the work. The reduced axes must be known to be next to each other.
  Expr launchCompact(Definition& op) const {
    const auto isKept = [](Expr flag) { return flag.constant() == 0; };
    const auto first = std::ranges::find_if_not(isReduced, isKept);
    const auto end = std::find_if_not(first, isReduced.end(), [](Expr flag) { return flag.constant() == 1; });
    const bool hasKernel = x.type() == kFloat32 && (code == kReduceMean || code == kReduceMax);
    if (!hasKernel || !std::all_of(end, isReduced.end(), isKept)) return op.constant(0);
    const Expr fits = isDense(op, x.shape(), stridesOf(x)) * isDense(op, keptShape(), yStrides) * less(0, x.count());
    Launch launch(op, code == kReduceMean ? "averageRows" : "maximizeRows");
    launch.onlyIf(fits).pass(x, y);
    launch.denseRows(x.shape(), static_cast<int>(first - isReduced.begin()), static_cast<int>(end - isReduced.begin()));
    launch.declare();
    return fits;
  }

  void declareTactics(Definition& op) const {
    if (x.type() == kFloat32 && code <= kReduceMax) {
      Dims values{op.constant(code)};
      for (int axis = 0; axis < x.rank(); ++axis) values.push_back(select(isReduced[axis], 0, yStrides[axis]));
      op.native<reduceOnCpu>(
          {.workspace = 4 * op.workers() * productOf(op, keptShape()), .values = values, .module = &kReduceKernels});
      launchGeneral(op, op.constant(0));
    }
    op.kernels(kReduceKernels);
    launchGeneral(op, launchCompact(op));
  }

  void launchGeneral(Definition& op, Expr isDone) const {
    Launch launch(op, isFloat(x.type()) ? "reduceFloats" : "reduceIntegers");
    launch.onlyIf(1 - isDone).pass(code, x, y, x.type());
    launch.rows(x.shape(), isReduced, {stridesOf(x)}).axes(yStrides);
    if (isFloat(x.type())) launch.pass(power);
    launch.declare();
  }
};

Types typesToReduce(int code) {
  if (code == kReduceMax || code == kReduceMin) return kNumbers | kBool;
  return code >= kReduceL2 ? kFloats : kNumbers;
}

}  // namespace

void Reduce::define(Definition& op) const {
  const Input x = stridedInput(op, "data", typesToReduce(code));
  Dims reduced = axesOf(op, listOrField(op, "axes", axes), x.rank());
  if (reduced.empty() && emptyIsNone == 0) {
    for (int axis = 0; axis < x.rank(); ++axis) reduced.push_back(op.constant(axis));
  }
  Reduction reduction{code, x, flagsOf(op, reduced, x.rank())};
  if (keepsAxes != 0) {
    reduction.declareKeptShape(op);
  } else {
    reduction.y = denseOutput(op, "y", x.type(), withoutAxes(op, x.shape(), reduced));
    reduction.yStrides = denseStridesOf(op, reduction.keptShape());
  }
  reduction.declareTactics(op);
}

void GlobalPool::define(Definition& op) const {
  const Input x = stridedInput(op, "x", kFloats);
  require(x.rank() >= 2, "its input needs a batch and channels");
  require(power >= 1, "its p must be at least 1");
  Reduction reduction{code, x, flagsOf(op, 2, x.rank(), x.rank()), static_cast<float>(power)};
  reduction.declareKeptShape(op);
  reduction.declareTactics(op);
}

}  // namespace ferrule::dense
