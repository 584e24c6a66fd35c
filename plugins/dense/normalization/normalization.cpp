#include "normalization/normalization.hpp"

#include <algorithm>

#include "common/launch.hpp"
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

  /// The strides of an operand that counts the channels, and goes on by `perImage` from image to image.
  Dims channelStrides(const Definition& op, Expr perImage) const {
    Dims strides = repeated(op, x.rank(), 0);
    strides[0] = perImage;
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

/// Declares the tactic, and its launch that leaves the moments of each row along the axes from `first` on.
void declareMoments(Definition& op, const Input& x, const Dims& dims, const Dims& strides, int first, bool hasMean,
                    float epsilon) {
  const int rank = static_cast<int>(dims.size());
  op.kernels(kNormalizationKernels, {.workspace = 8 * productOf(op, dims, 0, first)});
  Launch launch(op, "findMoments");
  launch.pass(x, Arg::workspace(), hasMean ? 1 : 0, epsilon);
  launch.rows(dims, flagsOf(op, first, rank, rank), {strides}).declare();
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
  launch.operand(node.channelStrides(op, op.constant(0))).declare();
}

void GroupNormalization::define(Definition& op) const {
  const Input x = imageInput(op);
  const Expr channels = x.dim(1);
  require(code == kOfInstances || groups >= 1, "it needs a group");
  const Expr groupCount = code == kOfInstances ? channels : op.constant(groups);
  const Expr perGroup = code == kOfInstances ? op.constant(1) : channels / groupCount;
  require(op, equal(perGroup * groupCount, channels), "its channels do not make whole groups");
  const Expr scales = code == kScalesGroups ? groupCount : channels;
  const Input scale = vectorInput(op, "scale", scales);
  const Input bias = vectorInput(op, "bias", scales);
  const Normalized node(op, x);

  // The input as [N, groups, channels of a group, ...].
  Dims dims = x.shape();
  Dims strides = stridesOf(x);
  dims[1] = perGroup;
  dims.insert(dims.begin() + 1, groupCount);
  strides.insert(strides.begin() + 1, x.stride(1) * perGroup);
  declareMoments(op, x, dims, strides, 2, true, epsilon);
  Launch launch = node.launch(op, "normalizeGroups");
  launch.pass(scale, bias, Arg::workspace(), channels, perGroup, code == kScalesGroups ? perGroup : Expr(1));
  launch.operand(node.channelStrides(op, channels)).declare();
}

void LayerNormalization::define(Definition& op) const {
  require(stashType == FERRULE_FLOAT32, "its stash_type must be float32");
  const Input x = stridedInput(op, "x", kFloat32);
  const Input scale = stridedInput(op, "scale", kFloat32);
  const Input bias = stridedInput(op, "bias", kFloat32, {.optional = true});
  const int first = axisOf(axis, x.rank());
  const Dims dims = x.shape();
  Dims rowDims = dims;
  std::fill(rowDims.begin() + first, rowDims.end(), op.constant(1));
  const Normalized node(op, x);
  std::vector<Output> moments;
  if (code == kAroundMean && op.outputCount() > 1) moments.push_back(denseOutput(op, "mean", kFloat32, rowDims));
  if (code == kAroundMean && op.outputCount() > 2)
    moments.push_back(denseOutput(op, "inverse_deviation", kFloat32, rowDims));

  declareMoments(op, x, dims, stridesOf(x), first, code == kAroundMean, epsilon);
  for (int which = 0; which < std::ssize(moments); ++which)
    Launch(op, "takeMoment").pass(Arg::workspace(), moments[which], which).declare(productOf(op, rowDims));
  Launch launch = node.launch(op, "normalizeLayers");
  launch.pass(scale, bias, Arg::workspace());
  launch.operand(strideOver(op, scale, dims, "its scale does not broadcast to its input"));
  launch.operand(strideOver(op, bias, dims, "its bias does not broadcast to its input"));
  launch.operand(broadcastStrides(op, rowDims, denseStridesOf(op, rowDims), dims.size())).declare();
}

void Lrn::define(Definition& op) const {
  require(size >= 1 && size < 1 << 24, "its size is out of range");
  const Normalized node(op, imageInput(op), false);
  op.kernels(kNormalizationKernels);
  Launch launch = node.launch(op, "normalizeLocally");
  launch.pass(node.x.dim(1), node.x.stride(1), size, alpha / static_cast<float>(size), beta, bias);
  launch.operand(node.channelStrides(op, op.constant(0))).declare();
}

}  // namespace ferrule::dense
