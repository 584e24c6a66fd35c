#include "normalization/normalization.hpp"

#include <algorithm>

#include "common/launch.hpp"
#include "cpu/loops.hpp"
#include "normalization.kernel.h"

namespace ferrule::dense {
namespace {

/// The input and the output of a node, which have one shape.
struct Normalized {
  Input x;
  TensorLayout layout;
  Output y;

  /// Declares the output.
  Normalized(Definition& op, const Input& input, bool mayOverwrite = true) : x(input), layout(layoutFor(op, x.rank())) {
    OutputOptions options{.layout = layout};
    if (mayOverwrite) options.overwrites = {x};
    y = stridedOutput(op, "y", kFloat32, x.shape(), options);
  }

  /// A launch with the parameters of ELEMENTS.
  Launch launch(Definition& op, const char* kernel) const {
    Launch launch(op, kernel);
    launch.pass(x, y).walk(x.shape(), layout).operand(stridesOf(x)).operand(stridesOf(y));
    return launch;
  }

  /// The strides of an operand that counts the channels.
  Dims channelStrides(const Definition& op) const {
    Dims strides = repeated(op, x.rank(), 0);
    strides[1] = op.constant(1);
    return strides;
  }
};

Input imageInput(Definition& op) {
  const Input x = stridedInput(op, "x", kFloat32);
  require(x.rank() >= 2, "its input needs a batch and channels");
  return x;
}

Input vectorInput(Definition& op, const char* name, Expr size) {
  const Input vector = denseInput(op, name, kFloat32, {.rank = 1});
  require(op, equal(vector.dim(0), size), "its scale, bias or statistics do not fit the channels");
  return vector;
}

/// A dense input, as the runs of neighbours that have their own statistics.
struct Rows {
  Expr count;
  Expr length;
};

/// Declares the portable tactic, and its launch that leaves the moments of each row.
void declareMoments(Definition& op, const Input& x, const Rows& rows, bool hasMean, float epsilon) {
  op.kernels(kNormalizationKernels, {.workspace = 8 * rows.count});
  Launch launch(op, "findMoments");
  launch.pass(x, Arg::workspace(), hasMean ? 1 : 0, epsilon).denseRows({rows.count, rows.length}, 1, 2).declare();
}

/// For a tactic whose values are the first four members.
void normalizeOnCpu(const Call& call, float epsilon, bool hasMean) {
  normalizeRows(call, {call.value(0), call.value(1), call.value(2), call.value(3), epsilon, hasMean});
}

/// Whether `input` is a constant that has one element for each of a row, unless it is absent.
bool fillsRow(const Input& input, int rowAxes) {
  if (!input) return true;
  const TensorView constant = input.constant();
  if (!constant || constant.rank() < rowAxes) return false;
  int64_t count = 1;
  for (int back = -rowAxes; back < 0; ++back) {
    if (constant.dim(back) == 1) return false;
    count *= constant.dim(back);
  }
  return count == constant.count();
}

}  // namespace

void BatchNormalization::define(Definition& op) const {
  require(spatial == 1 && trains == 0, "it normalizes each channel by given statistics, and does not train");
  const Input x = imageInput(op);
  const Input scale = vectorInput(op, "scale", x.dim(1));
  const Input bias = vectorInput(op, "bias", x.dim(1));
  const Input mean = vectorInput(op, "mean", x.dim(1));
  const Input variance = vectorInput(op, "variance", x.dim(1));
  const Normalized node(op, x);

  op.kernels(kNormalizationKernels);
  const Expr isCompact =
      isDense(op, x.shape(), stridesOf(x), node.layout) * isDense(op, x.shape(), stridesOf(node.y), node.layout);
  const Expr plane = node.layout == TensorLayout::kPlanar ? productOf(op, x.shape(), 2, x.rank()) : Expr(1);
  Launch compact(op, "normalizeDenseChannels");
  compact.onlyIf(isCompact).pass(x, node.y, scale, bias, mean, variance, epsilon, x.dim(1), plane).declare(x.count());
  Launch launch = node.launch(op, "normalizeChannels");
  launch.onlyIf(1 - isCompact).pass(scale, bias, mean, variance, epsilon);
  launch.operand(node.channelStrides(op)).declare();
}

void GroupNormalization::define(Definition& op) const {
  const Input x = denseInput(op, "x", kFloat32);
  require(x.rank() >= 2, "its input needs a batch and channels");
  const Expr channels = x.dim(1);
  require(code == kOfInstances || groups >= 1, "it needs a group");
  const Expr groupCount = code == kOfInstances ? channels : op.constant(groups);
  const Expr perGroup = code == kOfInstances ? op.constant(1) : channels / groupCount;
  require(op, equal(perGroup * groupCount, channels), "its channels do not make whole groups");
  const Expr scales = code == kScalesGroups ? groupCount : channels;
  const Input scale = vectorInput(op, "scale", scales);
  const Input bias = vectorInput(op, "bias", scales);
  const Output y = op.output("y", kFloat32, x.shape(), {.overwrites = {x}});

  const Expr plane = productOf(op, x.shape(), 2, x.rank());
  const Rows rows{x.dim(0) * groupCount, perGroup * plane};
  const Expr run = code == kScalesGroups ? rows.length : plane;
  op.native<&GroupNormalization::runOnCpu>({.values = {rows.count, rows.length, run, scales}});
  declareMoments(op, x, rows, true, epsilon);
  Launch(op, "normalizeGroups").pass(x, y, scale, bias, Arg::workspace(), rows.length, run, scales).declare(x.count());
}

void GroupNormalization::runOnCpu(const Call& call) const {
  normalizeOnCpu(call, epsilon, true);
}

void LayerNormalization::define(Definition& op) const {
  require(stashType == FERRULE_FLOAT32, "its stash_type must be float32");
  const Input x = denseInput(op, "x", kFloat32);
  const Input scale = denseInput(op, "scale", kFloat32);
  const Input bias = denseInput(op, "bias", kFloat32, {.optional = true});
  const int first = axisOf(axis, x.rank());
  const Dims dims = x.shape();
  Dims rowDims = dims;
  std::fill(rowDims.begin() + first, rowDims.end(), op.constant(1));
  const Output y = op.output("y", kFloat32, dims, {.overwrites = {x}});
  std::vector<Output> moments;
  if (code == kAroundMean && op.outputCount() > 1) moments.push_back(denseOutput(op, "mean", kFloat32, rowDims));
  if (code == kAroundMean && op.outputCount() > 2)
    moments.push_back(denseOutput(op, "inverse_deviation", kFloat32, rowDims));
  const Dims scaleStrides = strideOver(op, scale, dims, "its scale does not broadcast to its input");
  const Dims biasStrides = strideOver(op, bias, dims, "its bias does not broadcast to its input");

  const Rows rows{productOf(op, rowDims), productOf(op, dims, first, dims.size())};
  if (moments.empty() && fillsRow(scale, x.rank() - first) && fillsRow(bias, x.rank() - first))
    op.native<&LayerNormalization::runOnCpu>({.values = {rows.count, rows.length, 1, rows.length}});
  declareMoments(op, x, rows, code == kAroundMean, epsilon);
  for (int which = 0; which < std::ssize(moments); ++which)
    Launch(op, "takeMoment").pass(Arg::workspace(), moments[which], which).declare(rows.count);
  Launch launch(op, "normalizeLayers");
  launch.pass(x, y, scale, bias, Arg::workspace(), rows.length);
  launch.walk(dims).operand(scaleStrides).operand(biasStrides).declare();
}

void LayerNormalization::runOnCpu(const Call& call) const {
  normalizeOnCpu(call, epsilon, code == kAroundMean);
}

void Lrn::define(Definition& op) const {
  require(size >= 1 && size < 1 << 24, "its size is out of range");
  const Normalized node(op, imageInput(op), false);
  op.kernels(kNormalizationKernels);
  Launch launch = node.launch(op, "normalizeLocally");
  launch.pass(node.x.dim(1), node.x.stride(1), size, alpha / static_cast<float>(size), beta, bias);
  launch.operand(node.channelStrides(op)).declare();
}

}  // namespace ferrule::dense
