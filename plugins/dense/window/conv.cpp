#include "window/conv.hpp"

#include "conv.kernel.h"

namespace ferrule::dense {
namespace {

/// The tensors and sizes of a node of either kind.
struct Convolution {
  Input x;
  Input weights;
  Input bias;
  int64_t groups;
  WindowAxes axes;
  Expr filters;
  Dims dims;
  Output y{};

  /// Declares the inputs.
  Convolution(Definition& op, const Window& window, int64_t group, TensorLayout layout = TensorLayout::kPlanar)
      : x(inputIn(op, kFloat32, layout)),
        weights(denseInput(op, "w", kFloat32, {.rank = x.rank()})),
        bias(denseInput(op, "b", kFloat32, {.rank = 1, .optional = true})),
        groups(group) {
    require(groups >= 1 && x.rank() >= 2, "it needs a group, and an input with channels");
    const Dims filter = weights.shape();
    axes = window.axesOver(op, x.shape(), Dims(filter.begin() + 2, filter.end()));
  }

  void findShape(Definition& op, Expr channels) {
    filters = channels;
    if (bias) require(op, equal(bias.dim(0), filters), "its bias does not fit the channels");
    dims = outputShapeOf(x, filters, axes);
  }

  /// A launch with the parameters of FILTERS, and a window of `axisCount` axes.
  Launch launch(Definition& op, const char* kernel, size_t axisCount) const {
    Launch launch(op, kernel);
    launch.pass(x, weights, bias, y, x.dim(1) / groups, filters / groups, groups);
    passWindow(launch, axes, axisCount);
    return launch;
  }

  Launch stridedLaunch(Definition& op, const char* kernel) const {
    Launch strided = launch(op, kernel, 3);
    passImage(strided, stridesOf(x));
    passImage(strided, stridesOf(y));
    return strided;
  }
};

}  // namespace

void Conv::fields(FieldList& field) {
  window.fields(field);
  field("group", group);
  if (code != kFused) return;
  fused.fields(field);
  field("any_layout", readsAnyLayout);
}

void Conv::define(Definition& op) const {
  const TensorLayout layout = op.chooseLayout(PreferLayout::kChannelsLast);
  const bool isChannelsLast = layout == TensorLayout::kChannelsLast;
  Convolution node(op, window, group, readsAnyLayout != 0 ? TensorLayout::kPlanar : layout);
  const Input& x = node.x;
  const Expr filters = node.weights.dim(0);
  require(op, equal(x.dim(1), node.weights.dim(1) * group) * equal(filters % group, 0),
          "its weights do not fit the channels");
  for (WindowAxis& axis : node.axes) window.convolveAlong(op, axis);
  node.findShape(op, filters);

  const TunedConv::Node tuned{x.dim(0), node.weights, node.bias, group, node.axes, readsAnyLayout == 0};
  const bool isTuned = isChannelsLast && TunedConv::suits(tuned);
  require(isTuned || code != kFused, "it needs constant weights, and channels last");
  OutputOptions options{.layout = layout, .strided = !isTuned};
  if (fused.epilogue.residual != Epilogue::kNoResidual) {
    const Input residual = denseInput(op, "residual", kFloat32, {.rank = x.rank(), .layout = layout});
    for (int axis = 0; axis < x.rank(); ++axis)
      require(op, equal(residual.dim(axis), node.dims[axis]), "its residual has another shape");
    options.overwrites = {residual};
  }
  requireIndexable(op, node.dims);
  node.y = op.output("y", kFloat32, node.dims, options);
  for (const TacticOptions& tactic : isTuned ? TunedConv::tacticsFor(op, tuned) : std::vector<TacticOptions>())
    op.native<&Conv::runOnCpu>(tactic);
  if (code == kFused) return;

  op.kernels(kConvKernels);
  // A thread takes up to four filters of a group.
  const Expr threads = x.dim(0) * group * ceilDiv(filters / group, 4) * productOf(op, node.dims, 2, x.rank());
  Expr isCompact = op.constant(0);
  if (node.axes.size() <= 2) {
    isCompact = isDense(op, x.shape(), stridesOf(x)) * isDense(op, node.dims, stridesOf(node.y));
    node.launch(op, "convolvePlanes", 2).onlyIf(isCompact).declare(threads);
  }
  node.stridedLaunch(op, "convolve").onlyIf(1 - isCompact).declare(threads);
}

void ConvTranspose::define(Definition& op) const {
  Convolution node(op, window, group);
  require(op, equal(node.x.dim(1), node.weights.dim(0)) * equal(node.x.dim(1) % group, 0),
          "its weights do not fit the channels");
  placeWindows(op, node.axes);
  node.findShape(op, node.weights.dim(1) * group);
  node.y = stridedOutput(op, "y", kFloat32, node.dims, {.layout = op.chooseLayout()});
  op.kernels(kConvKernels);
  node.stridedLaunch(op, "convolveTransposed").declare(productOf(op, node.dims));
}

void ConvTranspose::placeWindows(Definition& op, WindowAxes& axes) const {
  const size_t count = axes.size();
  require(outputPadding.empty() || outputPadding.size() == count, "its output_padding does not fit the image");
  require(outputShape.empty() || outputShape.size() == count || outputShape.size() == count + 2,
          "its output_shape does not fit the image");
  for (size_t i = 0; i < count; ++i) {
    WindowAxis& axis = axes[i];
    const int64_t extra = outputPadding.empty() ? 0 : outputPadding[i];
    require(extra >= 0, "its output_padding is negative");
    const Expr whole = (axis.size - 1) * axis.stride + axis.reach() + extra;
    if (!outputShape.empty()) {
      axis.steps = op.constant(outputShape[outputShape.size() - count + i]);
      window.sharePadding(axis, max(whole - axis.steps, 0));
    } else {
      if (window.keepsSize()) window.sharePadding(axis, max(axis.reach() + extra - axis.stride, 0));
      axis.steps = whole - axis.before - axis.after;
    }
    require(op, less(0, axis.steps) * less(max(whole, axis.steps), 1 << 30), "its output would be empty or too large");
  }
}

}  // namespace ferrule::dense
