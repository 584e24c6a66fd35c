#include "grid_sample.hpp"

#include <algorithm>
#include <vector>

#include "common/require.hpp"
#include "grid_sample.kernel.h"
#include "grid_sample_cpu.hpp"

namespace ferrule::ops {
namespace {

using namespace plugin;

/// Up to here a float holds twice a coordinate exactly.
constexpr int64_t kLargestSide = 1 << 22;
constexpr int kBlock = 128;
/// Enough to fill a large GPU. Beyond it a thread takes several channels, and finds its taps less often.
constexpr int64_t kThreadsWanted = 1 << 18;
constexpr int64_t kMostBlocksInY = 65535;

}  // namespace

void GridSample::fields(FieldList& field) {
  field("mode", modeName_);
  field("padding_mode", paddingName_);
  field("align_corners", alignCorners_);
}

void GridSample::setUp(const FerruleHost& /*host*/) {
  const bool isLinear = modeName_ == "linear" || modeName_ == "bilinear";
  const bool isCubic = modeName_ == "cubic" || modeName_ == "bicubic";
  require(isLinear || isCubic || modeName_ == "nearest", R"(mode must be "linear", "nearest" or "cubic")");
  require(paddingName_ == "zeros" || paddingName_ == "border" || paddingName_ == "reflection",
          R"(padding_mode must be "zeros", "border" or "reflection")");
  mode_ = isLinear ? GRID_LINEAR : isCubic ? GRID_CUBIC : GRID_NEAREST;
  padding_ = paddingName_ == "zeros" ? GRID_ZEROS : paddingName_ == "border" ? GRID_BORDER : GRID_REFLECTION;
}

void GridSampler::fields(FieldList& field) {
  field("interpolation_mode", mode_);
  field("padding_mode", padding_);
  field("align_corners", alignCorners_);
}

void GridSampler::setUp(const FerruleHost& /*host*/) const {
  require(mode_ >= 0 && mode_ <= 2, "interpolation_mode must be 0 (linear), 1 (nearest) or 2 (cubic)");
  require(padding_ >= 0 && padding_ <= 2, "padding_mode must be 0 (zeros), 1 (border) or 2 (reflection)");
}

void GridSampleBase::define(Definition& op) const {
  const TensorLayout layout = op.chooseLayout();
  const bool isPlanar = layout == TensorLayout::kPlanar;
  const Input x = isPlanar ? op.input("x", kFloats) : op.input("x", kFloat32, {.rank = 4, .layout = layout});
  const Input grid = op.input("grid", kFloats);
  const int axes = x.rank() == 5 || grid.rank() == 5 ? 3 : 2;
  const char* ranks = "x and the grid must both have 4 axes, or both 5";
  const std::vector<Expr> image = op.shapeOf(x, axes + 2, ranks);
  const std::vector<Expr> field = op.shapeOf(grid, axes + 2, ranks);
  op.require(equal(field[0], image[0]) * equal(field.back(), axes),
             "the grid must have the batch of x, and end in a coordinate for each of its spatial axes");

  const Expr channels = image[1];
  const std::array sizes{image[axes + 1], image[axes], axes == 3 ? image[2] : op.constant(1)};
  const Expr volume = sizes[0] * sizes[1] * sizes[2];
  op.require(less(0, volume) * less(max(volume, channels), INT32_MAX) *
                 less(max(max(sizes[0], sizes[1]), sizes[2]), kLargestSide + 1),
             "the sides of x must be from 1 to 2^22, with fewer than 2^31 channels and elements in each");

  std::vector<Expr> shape{image[0], channels};
  Expr points = op.constant(1);
  for (int axis = 1; axis <= axes; ++axis) points = points * shape.emplace_back(field[axis]);
  const Output y = op.output("y", x.type(), shape, {.layout = layout});
  if (!isPlanar) return op.native<&GridSampleBase::runWithChannelsLast>();
  const bool mayBeFrame = mode_ == GRID_LINEAR && axes == 2 && x.type() == kFloat32;
  const Expr copyBytes = mayBeFrame ? equal(channels, 3) * less(volume / 2, points + 1) * volume * kFramePixelBytes : 0;
  op.native<&GridSampleBase::runOnCpu>({.workspace = op.workers() * gridSampleScratchBytes() + copyBytes});

  const Expr allPoints = image[0] * points;
  const Expr perThread = max(min(allPoints * channels / kThreadsWanted, 16), channels / kMostBlocksInY + 1);
  op.kernels(kGridSampleKernels);
  op.launch(mode_ == GRID_CUBIC ? "gridSampleCubic" : "gridSampleLinear",
            {.grid = {ceilDiv(allPoints, kBlock), ceilDiv(channels, perThread)}, .block = {kBlock}},
            {x, grid, y, x.type(), grid.type(), allPoints, points, Arg::int32(channels), Arg::int32(perThread),
             static_cast<int>(mode_), static_cast<int>(padding_), alignCorners_ != 0 ? 1 : 0, axes,
             Arg::int32(sizes[0]), Arg::int32(sizes[1]), Arg::int32(sizes[2])});
}

Sampling GridSampleBase::samplingOf(const TensorView& x) const {
  const int axes = x.rank() - 2;
  const auto size = [&](int axis) { return axis < axes ? static_cast<int>(x.dim(-1 - axis)) : 1; };
  return {static_cast<int>(mode_),
          static_cast<int>(padding_),
          alignCorners_ != 0 ? 1 : 0,
          axes,
          {size(0), size(1), size(2)}};
}

}  // namespace ferrule::ops
