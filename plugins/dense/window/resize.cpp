#include "window/resize.hpp"

#include <cmath>
#include <numeric>

#include "common/launch.hpp"
#include "cpu/resampling.hpp"
#include "resize.kernel.h"

namespace ferrule::dense {
namespace {

Expr floatConstant(const Definition& op, float value) {
  return op.constant(Expr::fromFloat(value).constant().value());
}

/// ONNX Runtime multiplies in float32, where 10 * 0.7F is 7.
Resizing byScales(Definition& op, const Input& x, const Dims& resized, const Dims& scales) {
  require(scales.size() == resized.size(), "it needs a scale or a size for each axis");
  // Positive floats are in the order of their bits.
  for (const Expr scale : scales)
    require(op, less(0, scale) * less(scale, Expr::fromFloat(INFINITY)), "its scales must be above 0 and finite");
  Resizing resizing{x.shape(), scattered(Dims(x.rank(), floatConstant(op, 1)), resized, scales)};
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Expr scale = resizing.scales[axis];
    const Expr scaled = toInteger(floatMultiply(toFloat(x.dim(axis)), scale));
    resizing.dims[axis] = select(equal(scale, Expr::fromFloat(1)), x.dim(axis), scaled);
  }
  return resizing;
}

/// As in ONNX Runtime, an axis with a scale of 1 is copied whatever the mapping, and so is a tensor that keeps its
/// shape.
Dims keptAxes(const Definition& op, const Input& x, const Resizing& resizing) {
  Expr keepsShape = op.constant(1);
  for (int axis = 0; axis < x.rank(); ++axis) keepsShape = keepsShape * equal(x.dim(axis), resizing.dims[axis]);
  Dims areKept;
  for (const Expr scale : resizing.scales) areKept.push_back(max(keepsShape, equal(scale, Expr::fromFloat(1))));
  return areKept;
}

/// The table has the entries of the innermost axis first.
void resizeOnCpu(const Call& call) {
  call.launch(0);
  if (call.value(0) == 0) return call.launch(1);
  const Images y = Images::of(call.output(0));
  const int64_t pitch = call.value(1);
  const int32_t* columns = call.workspace<int32_t>() + y.channels * pitch;
  if (y.channels > 0) resizeImages(call, {Images::of(call.input(0)), y, columns + y.width * pitch, columns, pitch});
}

}  // namespace

void Resize::fields(FieldList& field) {
  field("mode", mode);
  if (code == kScalesInField) field.required("scales", listedScales);
  if (code != kScalesOrSizes) return;
  field("coordinate_transformation_mode", coordinateMode);
  field("nearest_mode", nearestMode);
  field("keep_aspect_ratio_policy", aspectPolicy);
  field("axes", axes);
  field("cubic_coeff_a", cubicCoefficient);
  field("extrapolation_value", extrapolated);
  field("exclude_outside", excludesOutside);
  field("antialias", antialiases);
}

void Resize::setUp(const FerruleHost& /*host*/) {
  filter = choiceOf("mode", mode, {"nearest", "linear", "cubic"});
  if (code != kScalesOrSizes) return;
  mapping = choiceOf("coordinate_transformation_mode", coordinateMode,
                     {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "tf_half_pixel_for_nn",
                      "align_corners", "asymmetric", "tf_crop_and_resize"});
  if (filter == kNearest)
    rounding = choiceOf("nearest_mode", nearestMode, {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"});
}

void Resize::define(Definition& op) const {
  const TensorLayout layout = op.chooseLayout(PreferLayout::kChannelsLast);
  const Input x = inputIn(op, filter == kNearest ? kAllTypes : kFloat32, layout);
  const Resizing resizing = declareResizing(op, x);
  const Dims& dims = resizing.dims;
  requireIndexable(op, dims);
  const Output y = op.output("y", x.type(), dims, {.layout = layout, .strided = layout == TensorLayout::kPlanar});

  const Expr pitch = 2 + mostTaps(op, x, dims);
  const Expr entries = select(productOf(op, dims), std::accumulate(dims.begin(), dims.end(), op.constant(0)), 0);
  requireIndexable(op, {entries, pitch});
  const Dims areKept = keptAxes(op, x, resizing);
  const auto launchBoth = [&] {
    Launch table(op, "tabulate");
    table.pass(Arg::workspace(), pitch, filter, mapping, rounding, cubicCoefficient);
    table.pass(antialiases != 0 ? 1 : 0, excludesOutside != 0 ? 1 : 0).walk(dims, layout).axes(x.shape());
    table.axes(areKept).axes(resizing.scales).axes(resizing.cropStarts).axes(resizing.cropEnds);
    table.declare(entries);

    Launch launch(op, filter == kNearest ? "takeNearest" : "interpolate");
    launch.pass(x, y, Arg::workspace(), pitch, x.rank()).walk(dims, layout).axes(stridesOf(x)).operand(stridesOf(y));
    if (filter == kNearest) {
      launch.pass(elementSizeOf(x), Arg(bitsOf(extrapolated, x.type())));
    } else {
      launch.pass(extrapolated);
    }
    launch.declare();
  };
  const bool isImage =
      layout == TensorLayout::kChannelsLast && x.rank() == 4 && x.type() == kFloat32 && mapping != kCropAndResize;
  if (const Expr keepsChannels = isImage ? areKept[0] * areKept[1] : op.constant(0); keepsChannels.constant() != 0) {
    op.native<resizeOnCpu>(
        {.workspace = 4 * entries * pitch, .values = {keepsChannels, pitch}, .module = &kResizeKernels});
    launchBoth();
  }
  op.kernels(kResizeKernels, {.workspace = 4 * entries * pitch});
  launchBoth();
}

Resizing Resize::declareResizing(Definition& op, const Input& x) const {
  Dims crop;
  Dims scales;
  Dims sizes;
  if (code == kScalesOrSizes) {
    crop = op.list("roi", kFloat32, true);
    scales = op.list("scales", kFloat32, true);
    sizes = op.list("sizes", kInt64, true);
    require(scales.empty() != sizes.empty(), "it needs either scales or sizes");
  } else if (code == kScalesInInput) {
    scales = op.list("scales", kFloat32);
  } else {
    for (const float scale : listedScales) scales.push_back(floatConstant(op, scale));
  }
  Ints all(x.rank());
  std::iota(all.begin(), all.end(), 0);
  const Dims resized = axesOf(op, constantsOf(op, axes.empty() ? all : axes), x.rank());
  requireDistinct(op, resized);

  Resizing resizing = sizes.empty() ? byScales(op, x, resized, scales) : toSizes(op, x, resized, sizes);
  resizing.cropStarts.assign(x.rank(), floatConstant(op, 0));
  resizing.cropEnds.assign(x.rank(), floatConstant(op, 1));
  if (mapping == kCropAndResize) {
    require(crop.size() == 2 * resized.size(), "its roi needs a start and an end for each axis");
    resizing.cropStarts = scattered(resizing.cropStarts, resized, std::span(crop).first(resized.size()));
    resizing.cropEnds = scattered(resizing.cropEnds, resized, std::span(crop).last(resized.size()));
  }
  return resizing;
}

Resizing Resize::toSizes(Definition& op, const Input& x, const Dims& resized, const Dims& sizes) const {
  const int policy = choiceOf("keep_aspect_ratio_policy", aspectPolicy, {"stretch", "not_larger", "not_smaller"});
  require(sizes.size() == resized.size(), "it needs a scale or a size for each axis");
  Resizing resizing{scattered(x.shape(), resized, sizes)};
  for (int axis = 0; axis < x.rank(); ++axis) {
    const Expr size = x.dim(axis);
    const Expr wanted = resizing.dims[axis];
    require(op, select(size, less(-1, wanted), equal(wanted, 0)), "a size is negative, or an empty axis would grow");
    resizing.scales.push_back(select(size, floatDivide(toFloat(wanted), toFloat(size)), Expr::fromFloat(1)));
  }
  if (policy == 0) return resizing;

  Expr common = resizing.scales[resized[0].constant().value()];
  for (const Expr axis : resized) {
    const Expr scale = resizing.scales[axis.constant().value()];
    common = policy == 1 ? min(common, scale) : max(common, scale);
  }
  for (const Expr each : resized) {
    const auto axis = static_cast<int>(each.constant().value());
    const Expr scaled = floatMultiply(common, toFloat(x.dim(axis)));
    resizing.scales[axis] = common;
    resizing.dims[axis] = (toInteger(floatAdd(scaled, scaled)) + 1) / 2;
  }
  return resizing;
}

/// A bound on the elements that an output reads along one axis. Antialiasing widens the filter by 1 / scale.
Expr Resize::mostTaps(const Definition& op, const Input& x, const Dims& dims) const {
  if (filter == kNearest) return op.constant(1);
  const int width = filter == kLinear ? 2 : 4;
  Expr most = op.constant(width);
  for (int axis = 0; antialiases != 0 && axis < x.rank(); ++axis)
    most = max(most, min(x.dim(axis), width * ceilDiv(2 * x.dim(axis), max(dims[axis], 1)) + 1));
  return most;
}

}  // namespace ferrule::dense
