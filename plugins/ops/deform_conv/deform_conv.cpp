#include "deform_conv.hpp"

#include <algorithm>

#include "common/require.hpp"
#include "deform_conv.kernel.h"
#include "deform_conv_common.h"

namespace ferrule::ops {
namespace {

using namespace plugin;

/// Up to here, float32 holds every pixel's coordinate.
constexpr int64_t kLargestSide = 1 << 24;

bool areWithin(const std::vector<int64_t>& values, int64_t least) {
  return std::ranges::all_of(values, [&](int64_t value) { return value >= least && value <= kLargestSide; });
}

std::array<int, 2> pairOf(int64_t down, int64_t across) {
  return {static_cast<int>(down), static_cast<int>(across)};
}

}  // namespace

void DeformConvBase::configure(ConvPositions positions) {
  require(areWithin(strides_, 1) && areWithin(dilations_, 1), "strides and dilations must be from 1 to 2^24");
  require(areWithin(pads_, 0), "each side's padding must be from 0 to 2^24");
  require(areWithin({groups_, offsetGroups_}, 1), "the numbers of groups must be from 1 to 2^24");
  style_.strides = pairOf(strides_.front(), strides_.back());
  style_.dilations = pairOf(dilations_.front(), dilations_.back());
  style_.pads = pairOf(pads_[0], pads_[1]);
  style_.groups = groups_;
  style_.offsetGroups = offsetGroups_;
  style_.positions = positions;
}

void DeformConvBase::prepare(std::span<const TensorView> constants) {
  if (constants.size() <= style_.positions.weight) return;
  const TensorView weight = constants[style_.positions.weight];
  if (weight.rank() == 4 && weight.count() > 0 && (kFloats.bits & Types(weight.type()).bits) != 0 &&
      weight.dim(0) % groups_ == 0) {
    packedWeights_ = packWeights(weight, groups_);
  }
}

void DeformConvBase::defineConv(Definition& op, const Inputs& inputs, TensorLayout imageLayout) const {
  const auto& [x, weight, offset, bias, mask] = inputs;
  const Expr channels = x.dim(1);
  const Expr filters = weight.dim(0);
  const Expr taps = weight.dim(2) * weight.dim(3);
  const auto padded = [&](int axis) { return x.dim(2 + axis) + pads_[axis] + pads_[2 + axis]; };
  const auto outputSide = [&](int axis) {
    return (padded(axis) - (weight.dim(2 + axis) - 1) * style_.dilations[axis] - 1) / style_.strides[axis] + 1;
  };
  const Expr height = outputSide(0);
  const Expr width = outputSide(1);
  const auto hasPlanes = [&](const Input& input, Expr planes) {
    return equal(input.dim(0), x.dim(0)) * equal(input.dim(1), planes) * equal(input.dim(2), height) *
           equal(input.dim(3), width);
  };

  op.require(less(0, weight.count()) * equal(weight.dim(1) * groups_, channels) * equal(filters % groups_, 0),
             "the weights must be [filters, channels / groups, height, width], with as many filters in each group, and "
             "not empty");
  op.require(equal(channels % offsetGroups_, 0), "each group of offsets must have as many channels");
  op.require(less(0, min(height, width)), "the kernel must fit in the padded image");
  op.require(less(max(padded(0), padded(1)), kLargestSide + 1) *
                 less(max(max(x.dim(2) * x.dim(3), height * width), weight.count()), 1 << 30),
             "a padded image's sides must be at most 2^24, with fewer than 2^30 pixels and weights");
  op.require(hasPlanes(offset, taps * 2 * offsetGroups_),
             "offset must be [N, 2 * offset groups * kernel height * kernel width, output height, output width]");
  if (mask) {
    op.require(hasPlanes(mask, taps * offsetGroups_),
               "mask must be [N, offset groups * kernel height * kernel width, output height, output width]");
  }
  if (bias) op.require(equal(bias.dim(0), filters), "the bias must have an element for each filter");
  const Output y = op.output("Y", x.type(), {x.dim(0), filters, height, width}, {.layout = imageLayout});

  const ConvLayout<Expr> layout(x.dim(0), channels, x.dim(2) * x.dim(3), filters, taps, groups_, op.workers());
  op.native<&DeformConvBase::runOnCpu>({.workspace = layout.bytes});
  if (imageLayout == TensorLayout::kPlanar) defineKernels(op, inputs, y);
}

void DeformConvBase::defineKernels(Definition& op, const Inputs& inputs, Output y) const {
  const auto& [x, weight, offset, bias, mask] = inputs;
  const Expr pixels = offset.dim(2) * offset.dim(3);
  const Expr groupFilters = weight.dim(0) / groups_;
  const Expr isTiled = less(CONV_MOST_DIRECT_FILTERS, groupFilters);
  const Expr groups = x.dim(0) * groups_;
  const Expr widened = x.type() == kFloat32 ? op.constant(0) : x.count();
  op.kernels(kDeformConvKernels, {.workspace = (weight.count() + widened) * 4});
  op.launch("deformConvWiden", {.grid = {ceilDiv(widened, CONV_BLOCK)}, .block = {CONV_BLOCK}},
            {x, Arg::workspace(), x.type(), widened, weight.count()});
  op.launch("deformConvPack", {.grid = {ceilDiv(weight.count(), CONV_BLOCK)}, .block = {CONV_BLOCK}},
            {weight, Arg::workspace(), weight.type(), Arg::int32(weight.count()), Arg::int32(groupFilters),
             Arg::int32(weight.dim(1)), Arg::int32(weight.dim(2) * weight.dim(3))});

  std::vector<Arg> args{x, Arg::workspace(), offset, bias, mask, y, x.type(), offset.type(), bias.type(), mask.type()};
  for (const Expr size : {x.dim(2), x.dim(3), offset.dim(2), offset.dim(3), weight.dim(2), weight.dim(3), weight.dim(1),
                          groupFilters, op.constant(groups_), op.constant(offsetGroups_)}) {
    args.push_back(Arg::int32(size));
  }
  for (const auto& pair : {style_.strides, style_.pads, style_.dilations}) args.insert(args.end(), {pair[0], pair[1]});
  // One of the two grids is empty.
  const Expr tiles = groups * ceilDiv(groupFilters, CONV_TILE_FILTERS) * ceilDiv(pixels, CONV_TILE_PIXELS);
  op.launch("deformConvTiled", {.grid = {isTiled * tiles}, .block = {CONV_BLOCK}}, args);
  op.launch("deformConvDirect", {.grid = {(1 - isTiled) * groups * ceilDiv(pixels, CONV_BLOCK)}, .block = {CONV_BLOCK}},
            args);
}

void DeformConvBase::runOnCpu(const Call& call) const {
  deformConvOnCpu(call, style_, packedWeights_);
}

void DeformConv::fields(FieldList& field) {
  field("kernel_shape", kernelShape_);
  field("strides", strides_);
  field("pads", pads_);
  field("dilations", dilations_);
  field("group", groups_);
  field("offset_group", offsetGroups_);
}

void DeformConv::setUp(const FerruleHost& /*host*/) {
  require(strides_.size() == 2 && dilations_.size() == 2 && pads_.size() == 4 &&
              (kernelShape_.empty() || kernelShape_.size() == 2),
          "the convolution must be in two dimensions: two strides, dilations and sides of the kernel, and four pads");
  configure({.weight = 1, .offset = 2, .bias = 3, .mask = 4});
}

void DeformConv::define(Definition& op) const {
  const TensorLayout layout = op.chooseLayout();
  const Input x = op.input("X", kFloats, {.rank = 4, .layout = layout});
  const Input weight = op.input("W", kFloats, {.rank = 4});
  const Input offset = op.input("offset", kFloats, {.rank = 4});
  const Input bias = op.input("B", kFloats, {.rank = 1, .optional = true});
  const Input mask = op.input("mask", kFloats, {.rank = 4, .optional = true});
  if (!kernelShape_.empty()) {
    op.require(equal(weight.dim(2), kernelShape_[0]) * equal(weight.dim(3), kernelShape_[1]),
               "kernel_shape must be the height and width of W");
  }
  defineConv(op, {x, weight, offset, bias, mask}, layout);
}

void ModulatedDeformConv::namedFields(FieldList& field, const char* groups, const char* offsetGroups) {
  field("stride", strides_);
  field("padding", padding_);
  field("dilation", dilations_);
  field(groups, groups_);
  field(offsetGroups, offsetGroups_);
}

void ModulatedDeformConv::setUp(const FerruleHost& /*host*/) {
  for (const auto* values : {&strides_, &padding_, &dilations_}) {
    require(values->size() == 1 || values->size() == 2, "stride, padding and dilation must each have one value or two");
  }
  pads_ = {padding_.front(), padding_.back(), padding_.front(), padding_.back()};
  configure({.weight = 3, .offset = 1, .bias = 4, .mask = 2});
}

void ModulatedDeformConv::define(Definition& op) const {
  const TensorLayout layout = op.chooseLayout();
  const Input x = op.input("x", kFloats, {.rank = 4, .layout = layout});
  const Input offset = op.input("offset", kFloats, {.rank = 4});
  const Input mask = op.input("mask", kFloats, {.rank = 4});
  const Input weight = op.input("weight", kFloats, {.rank = 4});
  const Input bias = op.input("bias", kFloats, {.rank = 1, .optional = true});
  defineConv(op, {x, weight, offset, bias, mask}, layout);
}

}  // namespace ferrule::ops
