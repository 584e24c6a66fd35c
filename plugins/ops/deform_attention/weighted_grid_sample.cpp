#include "weighted_grid_sample.hpp"

#include <algorithm>
#include <vector>

#include "common/require.hpp"
#include "deform_attention.kernel.h"

namespace ferrule::ops {
namespace {

using namespace plugin;

constexpr int kMostLevelsInPattern = 5;

/// `text` once for each level, with its number in place of each #.
std::string forEachLevel(int levels, const std::string& text, const char* separator = "") {
  std::string all;
  for (int level = 0; level < levels; ++level) {
    std::string one = text;
    std::ranges::replace(one, '#', static_cast<char>('0' + level));
    all += (level > 0 ? separator : "") + one;
  }
  return all;
}

/// Deformable DETR and RT-DETR stack the levels' samples and flatten them; RT-DETRv2 and D-FINE join them.
std::string patternOf(int levels, bool isChannelsLast, bool isStacked) {
  const auto each = [&](const char* text, const char* separator = "") { return forEachLevel(levels, text, separator); };
  const int reshapes = (isChannelsLast ? levels : 0) + (isStacked ? 1 : 0);
  std::string text = "Attention <channels_last: int = " + std::to_string(isChannelsLast ? 1 : 0) +
                     ", reshapes: int = " + std::to_string(reshapes) + "> (weights";
  text += isChannelsLast ? each(", rows#, shape#, grid#") + each(", shape#") : each(", planes#, grid#");
  text += isStacked ? ", flat) => (y) {" : ") => (y) {";
  if (isChannelsLast) {
    text += each(R"(
      channels# = Transpose <perm = [0, 2, 1]> (rows#)
      planes# = Reshape <allowzero: int = @_> (channels#, shape#))");
  }
  text += each(R"(
      samples# = GridSample <mode = "linear", mode = "bilinear"> (planes#, grid#))");
  if (isStacked) {
    text += each(" layer# = Unsqueeze <axes = [-2], axes = [3]> (samples#)") +
            " stack = Concat <axis = -2, axis = 3> (" + each("layer#", ", ") + ")" +
            " samples = Reshape <allowzero: int = @_> (stack, flat)";
  } else {
    text += " samples = Concat <axis = -1, axis = 3> (" + each("samples#", ", ") + ")";
  }
  return text + R"(
      weighted = Mul(samples, weights)
      y = ReduceSum <axes = [-1], axes = [3], keepdims = 0> (weighted) }
  )";
}

/// Requires that a Reshape to `shape`, of a tensor whose first axes are `from`, gives four axes that start with `to`.
void requireShape(Definition& op, const ListInput& shape, const std::vector<Expr>& from, const std::vector<Expr>& to) {
  require(shape.size() == 4, "each Reshape must give four axes");
  for (size_t axis = 0; axis < to.size(); ++axis) {
    const Expr size = select(shape[axis], shape[axis], from[axis]);
    op.require(equal(size, to[axis]) + equal(size, -1), "a Reshape does not give the axes of attention");
  }
}

struct LevelInputs {
  Input value;
  Input shape;  ///< For planes, a stand-in that the kernel does not read.
  Input grid;
  Expr height;  ///< With channels last, all the pixels.
  Expr width;
};

}  // namespace

std::string WeightedGridSample::patterns() {
  std::string all;
  for (const bool isChannelsLast : {true, false}) {
    for (int levels = 1; levels <= kMostLevelsInPattern; ++levels)
      all += patternOf(levels, isChannelsLast, true) + patternOf(levels, isChannelsLast, false);
  }
  return all;
}

void WeightedGridSample::define(Definition& op) const {
  const Input weights = op.input("weights", kFloats, {.rank = 4, .stridedAxes = 3});
  const bool asRows = channelsLast_ != 0;
  require(reshapes_ >= 0, "reshapes must not be negative");
  std::vector<LevelInputs> levels;
  do {
    const auto named = [&](const char* role) { return role + std::to_string(levels.size()); };
    const Input value = op.input(named("value").c_str(), kFloats, {.rank = asRows ? 3 : 4, .stridedAxes = 1});
    const Input shape = asRows ? op.input(named("shape").c_str(), kInt64, {.rank = 1}) : value;
    levels.push_back({value, shape, op.input(named("grid").c_str(), kFloats, {.rank = 4, .stridedAxes = 2}),
                      value.dim(asRows ? 1 : 2), asRows ? op.constant(1) : value.dim(3)});
  } while (static_cast<size_t>(levels.back().grid.abi().index) + 1 + reshapes_ < op.inputCount());

  const Input& first = levels[0].value;
  const Expr batch = levels[0].grid.dim(0);
  const Expr queries = levels[0].grid.dim(1);
  const Expr heads = asRows ? max(batch / max(first.dim(0), 1), 1) : op.constant(1);
  const Expr depth = asRows ? first.dim(2) / heads : first.dim(1);
  Expr pixels = op.constant(0);
  Expr points = op.constant(0);
  for (const auto& [value, shape, grid, height, width] : levels) {
    op.require(equal(grid.dim(0), batch) * equal(grid.dim(1), queries) * equal(grid.dim(3), 2),
               "each grid must be [B, Q, P, 2], with the same B and Q");
    op.require(equal(value.dim(0) * heads, batch) * equal(value.dim(asRows ? 2 : 1), heads * depth),
               asRows ? "each value must be [N, H·W, M·D], where N·M is the grids' B"
                      : "each value must be [B, D, H, W], with the same B and D");
    op.require(asRows ? equal(shape.dim(0), 4) : less(max(height, width), 1 << 24),
               asRows ? "each shape must be [B, D, H, W]" : "a level's sides must be less than 2^24");
    pixels = pixels + height * width;
    points = points + grid.dim(2);
  }
  op.require(less(max(pixels, points), 1 << 30), "the levels must have fewer than 2^30 pixels, and as few points");
  std::vector<Expr> strides{batch, depth, queries, points};
  for (int axis = 0; axis < 4; ++axis) {
    const Expr isShared = equal(weights.dim(axis), 1);
    op.require(max(isShared, equal(weights.dim(axis), strides[axis])),
               "weights must broadcast to [B, D, Q, K], where K counts the points of all the levels");
    strides[axis] = (1 - isShared) * (axis < 3 ? weights.stride(axis) : 1);
  }
  for (int64_t i = 0; i < reshapes_; ++i) {
    const ListInput shape = op.list("reshape", kInt64);
    if (asRows && i < std::ssize(levels)) {
      const Input& rows = levels[i].value;
      requireShape(op, shape, {rows.dim(0), rows.dim(2)}, {batch, depth});
      const Expr isOpen = less(shape[2] * shape[3], 0);
      op.require(isOpen + equal(shape[2] * shape[3], rows.dim(1)), "a Reshape does not give a level's pixels");
    } else {
      requireShape(op, shape, {batch, depth, queries, std::ssize(levels)}, {batch, depth, queries, points});
    }
  }
  const Output y = op.output("y", first.type(), {batch, depth, queries});
  op.fault("the shape of level {} does not have its value's pixels");

  const auto launchEachLevel = [&] {
    const Expr blocks = ceilDiv(batch * ceilDiv(depth, LEVEL_CHANNELS_PER_THREAD) * queries, ATTENTION_BLOCK);
    Expr firstWeight = op.constant(0);
    for (int index = 0; const auto& [value, shape, grid, height, width] : levels) {
      // clang-format off
      op.launch("addLevel", {.grid = {blocks}, .block = {ATTENTION_BLOCK}},
                {weights, value, shape, grid, y, Arg::workspace(), Arg::report(), weights.type(), value.type(),
                 grid.type(), first.type(), index, index + 1 == std::ssize(levels) ? 1 : 0, batch, depth, queries,
                 grid.dim(2), asRows ? heads : op.constant(0), height, width, firstWeight, strides[0], strides[1],
                 strides[2], strides[3], value.stride(0), grid.stride(0), grid.stride(1)});
      // clang-format on
      firstWeight = firstWeight + grid.dim(2) * strides[3];
      ++index;
    }
  };
  const Expr sumBytes = batch * depth * queries * 4;
  op.native<&WeightedGridSample::runOnCpu>(
      {.workspace = max(Layout<Expr>(pixels, points, op.workers()).bytes, sumBytes),
       .values = {std::ssize(levels), pixels, points, strides[0]},
       .module = &kDeformAttentionKernels});
  launchEachLevel();
  op.kernels(kDeformAttentionKernels, {.workspace = sumBytes});
  launchEachLevel();
}

}  // namespace ferrule::ops
