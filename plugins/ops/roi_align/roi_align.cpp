#include "roi_align.hpp"

#include <algorithm>
#include <cmath>

#include "common/require.hpp"
#include "roi_align.kernel.h"
#include "roi_align_cpu.hpp"

namespace ferrule::ops {
namespace {

using namespace plugin;

constexpr int64_t kLargestOutputSide = 1 << 12;
constexpr int64_t kLargestRatio = 1 << 10;

int modeOf(const std::string& name, int maxMode) {
  require(name == "avg" || name == "max", R"(mode must be "avg" or "max")");
  return name == "avg" ? ROI_AVERAGE : maxMode;
}

}  // namespace

void RoiAlignBase::commonFields(FieldList& field) {
  field("output_height", outputHeight_);
  field("output_width", outputWidth_);
  field("sampling_ratio", samplingRatio_);
  field("spatial_scale", spatialScale_);
}

void RoiAlignBase::configure(int mode, bool isAligned, bool hasIndices) {
  require(std::min(outputHeight_, outputWidth_) >= 1 && std::max(outputHeight_, outputWidth_) <= kLargestOutputSide,
          "output_height and output_width must be from 1 to 4096");
  require(samplingRatio_ <= kLargestRatio, "sampling_ratio must be at most 1024");
  require(std::isfinite(spatialScale_), "spatial_scale must be finite");
  // torchvision and mmcv spell the adaptive grid as -1 too.
  const auto ratio = static_cast<int>(std::max<int64_t>(samplingRatio_, 0));
  style_ = {static_cast<int>(outputHeight_),
            static_cast<int>(outputWidth_),
            ratio,
            spatialScale_,
            mode,
            isAligned,
            hasIndices};
}

void RoiAlignBase::define(Definition& op) const {
  const TensorLayout layout = op.chooseLayout();
  const Input x = op.input("X", kFloats, {.rank = 4, .layout = layout});
  const Input rois = op.input("rois", kFloats, {.rank = 2});
  const Input indices = style_.hasIndices ? op.input("batch_indices", {kInt32, kInt64}, {.rank = 1}) : rois;
  const Expr count = rois.dim(0);
  const Expr channels = x.dim(1);
  const Expr height = x.dim(2);
  const Expr width = x.dim(3);
  const int bins = style_.outputHeight * style_.outputWidth;
  if (style_.hasIndices) {
    op.require(equal(rois.dim(1), 4) * equal(indices.dim(0), count), "rois must be [R, 4] and batch_indices [R]");
  } else {
    op.require(equal(rois.dim(1), 5), "rois must be [R, 5]");
  }
  op.require(less(0, min(height, width)) * less(max(height, width), (1 << 24) + 1) * less(height * width, 1 << 30),
             "X's height and width must be from 1 to 2^24, with fewer than 2^30 pixels");
  op.require(less(max(max(count, x.dim(0)), channels * bins), 1 << 30),
             "there must be fewer than 2^30 images, boxes, and results for a box");
  const Output y = op.output("Y", x.type(), {count, channels, outputHeight_, outputWidth_}, {.layout = layout});
  op.fault("the batch index of box {} is out of range");

  op.native<&RoiAlignBase::runOnCpu>(
      {.workspace = RoiLayout<Expr>(style_, count, channels, height, width, op.workers()).bytes});
  if (layout == TensorLayout::kChannelsLast) return;

  const Expr blocksPerRoi = max(ceilDiv(ceilDiv(channels, ROI_THREAD_CHANNELS) * bins, ROI_BLOCK), 1);
  op.kernels(kRoiAlignKernels);
  op.launch("roiAlign", {.grid = {count * blocksPerRoi}, .block = {ROI_BLOCK}},
            {x, rois, indices, y, Arg::report(), x.type(), rois.type(), style_.hasIndices ? indices.type() : kNone,
             Arg::int32(x.dim(0)), Arg::int32(channels), Arg::int32(height), Arg::int32(width), style_.outputHeight,
             style_.outputWidth, Arg::int32(blocksPerRoi), style_.scale, style_.isAligned ? 1 : 0, style_.ratio,
             style_.mode});
}

void RoiAlignBase::runOnCpu(const Call& call) const {
  roiAlignOnCpu(call, style_);
}

void RoiAlign::fields(FieldList& field) {
  commonFields(field);
  field("mode", mode_);
  field("coordinate_transformation_mode", transformation_);
}

void RoiAlign::setUp(const FerruleHost& /*host*/) {
  require(transformation_ == "half_pixel" || transformation_ == "output_half_pixel",
          R"(coordinate_transformation_mode must be "half_pixel" or "output_half_pixel")");
  configure(modeOf(mode_, ROI_MAX_CORNER), transformation_ == "half_pixel", true);
}

void TensorRtRoiAlign::fields(FieldList& field) {
  commonFields(field);
  field("mode", mode_);
  field("coordinate_transformation_mode", transformation_);
}

void TensorRtRoiAlign::setUp(const FerruleHost& /*host*/) {
  require(mode_ == 0 || mode_ == 1, "mode must be 1 (average) or 0 (max)");
  require(transformation_ == 0 || transformation_ == 1, "coordinate_transformation_mode must be 1 (half-pixel) or 0");
  configure(mode_ == 1 ? ROI_AVERAGE : ROI_MAX_CORNER, transformation_ == 1, true);
}

void MmcvRoiAlign::fields(FieldList& field) {
  commonFields(field);
  field("mode", mode_);
  field("aligned", aligned_);
}

void MmcvRoiAlign::setUp(const FerruleHost& /*host*/) {
  configure(modeOf(mode_, ROI_MAX_SAMPLE), aligned_ != 0, false);
}

}  // namespace ferrule::ops
