#include "letterbox.hpp"

#include <algorithm>

#include "common/require.hpp"
#include "letterbox.kernel.h"
#include "letterbox_common.h"

namespace ferrule::ops {
namespace {

using namespace plugin;

constexpr int64_t kLargestOutputSide = 1 << 15;
constexpr int64_t kLargestImageSide = 1 << 24;

enum Value : uint8_t { kSourceHeight, kResizedHeight, kResizedWidth, kTop, kLeft, kRowSpacing, kColumnSpacing };

std::array<float, 3> perChannel(const std::vector<float>& values) {
  require(values.size() == 1 || values.size() == 3, "mean and scale must each have one value or three");
  return {values.front(), values[values.size() / 2], values.back()};
}

/// From the luma weights of red and blue that BT.601 and BT.709 define.
ColorMatrix colorMatrixOf(bool isBt709, bool isLimited) {
  const double red = isBt709 ? 0.2126 : 0.299;
  const double blue = isBt709 ? 0.0722 : 0.114;
  const double green = 1 - red - blue;
  const double redFromV = 2 * (1 - red) * (isLimited ? 255.0 / 224 : 1);
  const double blueFromU = 2 * (1 - blue) * (isLimited ? 255.0 / 224 : 1);
  return {isLimited ? 16.0F : 0.0F,
          isLimited ? 255.0F / 219 : 1.0F,
          static_cast<float>(redFromV),
          static_cast<float>(-blueFromU * blue / green),
          static_cast<float>(-redFromV * red / green),
          static_cast<float>(blueFromU)};
}

/// `side * to / from`, to the nearest with ties to even, as Python and OpenCV round; at least 1.
Expr scaled(Expr side, Expr to, Expr from) {
  const Expr whole = side * to / from;
  return max(whole + less(from, side * to % from * 2 + whole % 2), 1);
}

}  // namespace

void Letterbox::fields(FieldList& field) {
  field.required("height", height_);
  field.required("width", width_);
  field("pad_value", padValue_);
  field("mean", mean_);
  field("scale", scale_);
  field("swap_rb", swapRb_);
  field("format", format_);
  field("color_matrix", colorMatrix_);
  field("color_range", colorRange_);
  field("output_type", outputType_);
}

void Letterbox::setUp(const FerruleHost& /*host*/) {
  require(std::min(height_, width_) >= 1 && std::max(height_, width_) <= kLargestOutputSide,
          "height and width must be from 1 to 32768");
  require(format_ == "packed" || format_ == "nv12", R"(format must be "packed" or "nv12")");
  require(colorMatrix_ == "bt601" || colorMatrix_ == "bt709", R"(color_matrix must be "bt601" or "bt709")");
  require(colorRange_ == "limited" || colorRange_ == "full", R"(color_range must be "limited" or "full")");
  require(outputType_ == "float32" || outputType_ == "float16" || outputType_ == "bfloat16",
          R"(output_type must be "float32", "float16" or "bfloat16")");
  style_ = {static_cast<int>(height_),
            static_cast<int>(width_),
            format_ == "nv12",
            swapRb_ != 0,
            padValue_,
            perChannel(mean_),
            perChannel(scale_),
            colorMatrixOf(colorMatrix_ == "bt709", colorRange_ == "limited")};
}

void Letterbox::define(Definition& op) const {
  const Input images = op.input("image", kUInt8, {.rank = style_.isNv12 ? 3 : 4, .stridedAxes = 2});
  const Expr batch = images.dim(0);
  const Expr sourceHeight = style_.isNv12 ? images.dim(1) / 3 * 2 : images.dim(1);
  const Expr sourceWidth = images.dim(2);
  if (style_.isNv12) {
    op.require(equal(images.dim(1) % 3 + sourceWidth % 2, 0), "an NV12 image is [N, H * 3 / 2, W], with H and W even");
  } else {
    op.require(equal(images.dim(3), 3), "an image is [N, H, W, 3]");
  }
  op.require(less(0, min(sourceHeight, sourceWidth)) * less(max(sourceHeight, sourceWidth), kLargestImageSide + 1),
             "an image's sides must be from 1 to 2^24");
  const DataType type = outputType_ == "float32" ? kFloat32 : outputType_ == "float16" ? kFloat16 : kBFloat16;
  const Output planes = op.output("planes", type, {batch, 3, height_, width_});
  const Output placement = op.output("placement", kFloat32, {batch, 3});

  const Expr isWide = less(sourceHeight * width_, sourceWidth * height_);
  const Expr resizedHeight = select(isWide, scaled(sourceHeight, width_, sourceWidth), height_);
  const Expr resizedWidth = select(isWide, width_, scaled(sourceWidth, height_, sourceHeight));
  const Expr top = (height_ - resizedHeight) / 2;
  const Expr left = (width_ - resizedWidth) / 2;
  const Expr rowSpacing = sourceHeight * SPACING_UNIT / resizedHeight;
  const Expr columnSpacing = sourceWidth * SPACING_UNIT / resizedWidth;

  op.native<&Letterbox::runOnCpu>(
      {.workspace = op.workers() * letterboxScratchBytes(style_.width),
       .values = {sourceHeight, resizedHeight, resizedWidth, top, left, rowSpacing, columnSpacing}});

  const auto& [height, width, isNv12, swapRb, padValue, mean, scale, color] = style_;
  op.kernels(kLetterboxKernels);
  op.launch("letterbox", {.grid = {(width + 63) / 64, (height + 3) / 4, batch}, .block = {64, 4}},
            {images,
             planes,
             placement,
             type,
             images.stride(0),
             images.stride(1),
             rowSpacing,
             columnSpacing,
             Arg::int32(sourceHeight),
             Arg::int32(sourceWidth),
             Arg::int32(resizedHeight),
             Arg::int32(resizedWidth),
             Arg::int32(top),
             Arg::int32(left),
             height,
             width,
             isNv12 ? 1 : 0,
             swapRb ? 1 : 0,
             padValue,
             mean[0],
             mean[1],
             mean[2],
             scale[0],
             scale[1],
             scale[2],
             color.lumaOffset,
             color.lumaGain,
             color.redFromV,
             color.greenFromU,
             color.greenFromV,
             color.blueFromU});
}

void Letterbox::runOnCpu(const Call& call) const {
  const auto value = [&](Value which) { return static_cast<int>(call.value(which)); };
  letterboxOnCpu(
      call, style_,
      {value(kSourceHeight), static_cast<int>(call.input(0).dim(2)), value(kResizedHeight), value(kResizedWidth),
       value(kTop), value(kLeft), call.value(kRowSpacing), call.value(kColumnSpacing)});
}

}  // namespace ferrule::ops
