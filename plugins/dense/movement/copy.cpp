#include "movement/copy.hpp"

#include <utility>

#include "common/launch.hpp"
#include "copy.kernel.h"
#include "cpu/moves.hpp"

namespace ferrule::dense {
namespace {

/// Gives 1 where it makes the copy.
Expr launchCompactCopy(Definition& op, const StridedCopy& copy) {
  if (elementSizeOf(copy.from) != 4) return op.constant(0);
  if (const std::optional<CopyOfRows>& rows = copy.rows) {
    Launch launch(op, "scatterWords");
    launch.onlyIf(copy.isNeeded).onlyIf(rows->holds).pass(copy.from, copy.to, copy.toStart, rows->width, rows->pitch);
    launch.declare(productOf(op, copy.dims));
    return rows->holds;
  }
  if (copy.dims.size() > kFewAxes || copy.toStart.constant() != 0) return op.constant(0);
  const Expr fits = isDense(op, copy.dims, copy.toStrides, copy.layout);
  const Expr isPlain = isDense(op, copy.dims, copy.fromStrides, copy.layout);
  Launch plain(op, "copyWords");
  plain.onlyIf(copy.isNeeded * fits * isPlain)
      .pass(copy.from, copy.to, copy.fromStart)
      .declare(productOf(op, copy.dims));
  Launch launch(op, "gatherWords");
  launch.onlyIf(copy.isNeeded * fits * (1 - isPlain)).pass(copy.from, copy.to, copy.fromStart);
  launch.fewAxes().walk(copy.dims, copy.layout).axes(copy.fromStrides).declare();
  return fits;
}

/// For each copy: whether it is needed, its tensors and starts, and its loop.
Dims valuesOf(const Definition& op, const std::vector<StridedCopy>& copies) {
  Dims values{op.constant(std::ssize(copies))};
  for (const StridedCopy& copy : copies) {
    values.insert(values.end(), {copy.isNeeded, copy.from.abi().index, copy.to.index, copy.fromStart, copy.toStart});
    appendLoop(op, values, copy.dims, {copy.toStrides, copy.fromStrides});
  }
  return values;
}

void copyOnCpu(const Call& call) {
  const auto size = static_cast<int64_t>(sizeOf(call.output(0).type()));
  const int64_t* next = call.abi().values;
  for (int64_t left = *next++; left > 0; --left) {
    const int64_t* own = std::exchange(next, next + 5);
    StridedLoop loop = StridedLoop::read(next);
    if (own[0] == 0) continue;
    copyStrided(call, loop, size, call.input(own[1]).data<std::byte>() + own[3] * size,
                call.output(own[2]).data<std::byte>() + own[4] * size);
  }
}

}  // namespace

const FerruleModule& copyKernels() {
  return kCopyKernels;
}

void declareCopies(Definition& op, const std::vector<StridedCopy>& copies) {
  if (!copies.empty()) op.native<copyOnCpu>({.values = valuesOf(op, copies)});
  op.kernels(kCopyKernels);
  for (const StridedCopy& copy : copies) launchCopy(op, copy);
}

void launchCopy(Definition& op, const StridedCopy& copy) {
  Launch launch(op, "copyStrided");
  launch.onlyIf(copy.isNeeded).onlyIf(1 - launchCompactCopy(op, copy));
  launch.pass(copy.from, copy.to, elementSizeOf(copy.from), copy.fromStart, copy.toStart);
  launch.walk(copy.dims, copy.layout).operand(copy.fromStrides).operand(copy.toStrides).declare();
}

void launchFill(Definition& op, const Output& y, DataType type, const Dims& dims, Expr first, Expr increment) {
  const auto size = static_cast<int>(sizeOf(type));
  Launch(op, "countUp").pass(y, size, Arg(first), Arg(increment)).declare(productOf(op, dims));
}

StridedCopy declareView(Definition& op, const InputView& view, const Dims& dims, TensorLayout layout) {
  OutputOptions options{.layout = layout};
  if (view.when.constant() != 0) options.view = view;
  const Output y = stridedOutput(op, "y", view.of.type(), dims, options);
  return {view.of, y, dims, view.strides, stridesOf(y), view.offset, 0, layout};
}

void defineIdentity(Definition& op, const Input& x) {
  declareCopies(op, {declareView(op, {x, stridesOf(x)}, x.shape(), layoutFor(op, x.rank()))});
}

}  // namespace ferrule::dense
