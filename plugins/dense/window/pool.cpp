#include "window/pool.hpp"

#include "cpu/resampling.hpp"
#include "pool.kernel.h"

namespace ferrule::dense {
namespace {

Launch stridedPool(Definition& op, const char* kernel, const Input& x, const Output& y, const WindowAxes& axes) {
  Launch launch(op, kernel);
  launch.pass(x, y, x.dim(1));
  passWindow(launch, axes, 3);
  passImage(launch, stridesOf(x));
  passImage(launch, stridesOf(y));
  return launch;
}

}  // namespace

void Pool::fields(FieldList& field) {
  window.fields(field);
  field("ceil_mode", ceilMode);
  if (code == kMaxPool) {
    field("storage_order", storageOrder);
  } else if (code == kLpPool) {
    field("p", power);
  } else {
    field("count_include_pad", countsPadding);
  }
}

void Pool::define(Definition& op) const {
  require(power >= 1, "its p must be at least 1");
  const TensorLayout layout = op.chooseLayout(PreferLayout::kChannelsLast);
  const Input x = inputIn(op, kFloat32, layout);
  WindowAxes axes = window.axesOver(op, x.shape(), constantsOf(op, window.kernelShape));
  for (WindowAxis& axis : axes) placeWindow(op, axis);
  const Dims dims = outputShapeOf(x, x.dim(1), axes);
  const Expr threads = productOf(op, dims);
  requireIndexable(op, dims);
  const Output y = op.output("y", kFloat32, dims, {.layout = layout, .strided = layout == TensorLayout::kPlanar});

  if (code == kMaxPool && op.outputCount() > 1) {
    const Output indices = denseOutput(op, "indices", kInt64, dims);
    op.kernels(kPoolKernels);
    Launch launch = stridedPool(op, "findMaxima", x, y, axes);
    passImage(launch.pass(indices), stridesOfIndices(op, x.shape()));
    return launch.declare(threads);
  }
  const auto isCutShort = [&](const WindowAxis& axis) { return window.keepsSize() && axis.dilation.constant() != 1; };
  if (layout == TensorLayout::kChannelsLast && axes.size() <= 2 && code != kLpPool &&
      std::ranges::none_of(axes, isCutShort)) {
    Dims values = slidingValues(op, axes);
    values.insert(values.end(),
                  {countedEnd(op, axes[0]), axes.size() == 2 ? countedEnd(op, axes[1]) : op.constant(-1)});
    op.native<&Pool::runOnCpu>({.values = values});
  }
  op.kernels(kPoolKernels);
  Expr isCompact = op.constant(0);
  if (axes.size() <= 2 && code != kLpPool) {
    isCompact = isDense(op, x.shape(), stridesOf(x)) * isDense(op, dims, stridesOf(y));
    for (int axis = 2; window.keepsSize() && axis < x.rank(); ++axis)
      isCompact = isCompact * equal(axes[axis - 2].size, x.dim(axis));
    Launch compact(op, "poolPlanes");
    passWindow(compact.onlyIf(isCompact).pass(x, y, code == kMaxPool ? 1 : 0), axes, 2);
    passEnds(op, compact, axes, 2);
    compact.declare(threads);
  }
  Launch launch = stridedPool(op, "pool", x, y, axes);
  passEnds(op, launch.onlyIf(1 - isCompact).pass(code, static_cast<float>(power)), axes, 3);
  launch.declare(threads);
}

/// As in ONNX Runtime, auto_pad ignores the dilation, and a window may be larger than the padded image.
void Pool::placeWindow(Definition& op, WindowAxis& axis) const {
  if (window.keepsSize())
    window.sharePadding(axis, (ceilDiv(axis.size, axis.stride) - 1) * axis.stride + axis.taps - axis.size);
  if (ceilMode != 0) {
    // Rounding up adds no window that starts in the padding after the image.
    const Expr last = ceilDiv(axis.room(), axis.stride);
    axis.steps = last + less(last * axis.stride, axis.size + axis.before);
  } else {
    axis.steps = truncatedQuotient(axis.room(), axis.stride) + 1;
  }
  require(op, less(-1, axis.steps), "its window does not fit the padded image");
  if (code == kAveragePool && window.keepsSize() && axis.dilation.constant() != 1) {
    // Its windows may then reach into a negative padding, which cuts the image short.
    axis.size = axis.size + min(axis.after, 0);
    axis.after = max(axis.after, 0);
  }
}

/// The end of the padding that an average counts, or -1.
Expr Pool::countedEnd(const Definition& op, const WindowAxis& axis) const {
  if (countsPadding == 0) return op.constant(-1);
  const bool countsAll = code == kEarlyAveragePool && ceilMode == 0;
  return axis.size + axis.after + (countsAll ? axis.reach() : Expr(0));
}

/// Passes that for each of `count` axes.
void Pool::passEnds(const Definition& op, Launch& launch, const WindowAxes& axes, size_t count) const {
  for (size_t i = axes.size(); i < count; ++i) launch.pass(-1);
  for (const WindowAxis& axis : axes) launch.pass(countedEnd(op, axis));
}

void Pool::runOnCpu(const Call& call) const {
  constexpr size_t kEnds = 2 * Sliding::kValues;
  poolImages(call, {Images::of(call.input(0)), Images::of(call.output(0)), Sliding::of(call, 0),
                    Sliding::of(call, Sliding::kValues), code == kMaxPool, call.value(kEnds), call.value(kEnds + 1)});
}

/// With a storage_order of 1, the first axis after the channels is the innermost.
Dims Pool::stridesOfIndices(const Definition& op, const Dims& dims) const {
  Dims strides = denseStridesOf(op, dims);
  for (size_t axis = 2; storageOrder != 0 && axis < dims.size(); ++axis) strides[axis] = productOf(op, dims, 2, axis);
  return strides;
}

}  // namespace ferrule::dense
