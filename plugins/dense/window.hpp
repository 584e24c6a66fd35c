/// Convolution and pooling, in one or two dimensions.
#pragma once

#include <algorithm>
#include <string>

#include "portable.hpp"
#include "window.kernel.h"

namespace ferrule::portable {

/// The attributes by which ONNX slides a window over an image.
struct Window : Portable {
  struct Slide {
    Dims shape;             ///< The output's, but with the input's channels.
    std::vector<Arg> args;  ///< A WINDOW_AXIS for the rows, and one for the columns.
  };

  std::string autoPad = "NOTSET";
  std::vector<int64_t> kernelShape;
  std::vector<int64_t> strides;
  std::vector<int64_t> dilations;
  std::vector<int64_t> pads;
  int64_t ceilMode = 0;

  void windowFields(FieldList& field) {
    field("auto_pad", autoPad);
    field("kernel_shape", kernelShape);
    field("strides", strides);
    field("dilations", dilations);
    field("pads", pads);
  }

  Slide slide(Definition& op, const Input& x, const Dims& taps) const {
    const size_t axes = x.rank() - 2;
    require(x.rank() == 3 || x.rank() == 4, "it takes images of one or two dimensions");
    const auto fits = [](const std::vector<int64_t>& list, size_t size, int64_t least) {
      return (list.empty() || list.size() == size) &&
             std::ranges::all_of(list, [&](int64_t n) { return n >= least && n < 1 << 24; });
    };
    require(taps.size() == axes && fits(strides, axes, 1) && fits(dilations, axes, 1) && fits(pads, 2 * axes, 0),
            "its kernel_shape, strides, dilations or pads do not fit the image");
    const bool isSame = autoPad == "SAME_UPPER" || autoPad == "SAME_LOWER";
    require(isSame || autoPad == "NOTSET" || autoPad == "VALID", "its auto_pad is unknown");

    Slide result{{x.dim(0), x.dim(1)}, {}};
    if (axes == 1) result.args = {1, 1, 1, 1, 1, 0, 0};
    for (size_t axis = 0; axis < axes; ++axis) {
      const Expr size = x.dim(static_cast<int>(axis) + 2);
      const int64_t stride = strides.empty() ? 1 : strides[axis];
      const int64_t dilation = dilations.empty() ? 1 : dilations[axis];
      const Expr reach = (taps[axis] - 1) * dilation + 1;
      const Expr padding = max((ceilDiv(size, stride) - 1) * stride + reach - size, 0);
      const auto given = [&](size_t index) {
        return op.constant(pads.empty() || autoPad == "VALID" ? 0 : pads[index]);
      };
      const Expr before = isSame ? (padding + (autoPad == "SAME_LOWER" ? 1 : 0)) / 2 : given(axis);
      const Expr after = isSame ? padding - before : given(axes + axis);
      const Expr room = size + before + after - reach;
      // Rounding up adds no window that starts in the padding after the image.
      const Expr last = ceilMode != 0 ? ceilDiv(room, stride) : room / stride;
      const Expr steps = last + 1 - (ceilMode != 0 ? less(size + before - 1, last * stride) : op.constant(0));
      op.require(less(0, taps[axis]) * less(0, steps) * less(size + before + after + reach, 1 << 30),
                 "its window does not fit the padded image");
      result.shape.push_back(steps);
      for (const Expr value : {size, steps, taps[axis], op.constant(stride), op.constant(dilation), before, after})
        result.args.push_back(Arg::int32(value));
    }
    return result;
  }
};

struct Conv : Window {
  static constexpr const char* kName = "Conv";
  int64_t group = 1;

  void fields(FieldList& field) {
    windowFields(field);
    field("group", group);
  }

  void define(Definition& op) const {
    const Input x = floatInput(op, "x");
    const Input weights = floatInput(op, "w", {.rank = x.rank()});
    const Input bias = floatInput(op, "b", {.rank = 1, .optional = true});
    require(group >= 1 && x.rank() >= 2, "it needs a group, and an input with channels");
    const Dims filter = weights.shape();
    auto [shape, args] = slide(op, x, Dims(filter.begin() + 2, filter.end()));
    shape[1] = filter[0];
    op.require(equal(x.dim(1), filter[1] * group) * equal(filter[0] % group, 0) *
                   (bias ? equal(bias.dim(0), filter[0]) : Expr(1)),
               "its weights or bias do not fit the channels");
    args.insert(args.begin(), {x, weights, bias, op.output("y", kFloat32, shape), Arg::int32(filter[1]),
                               Arg::int32(filter[0] / group), Arg::int32(filter[0]), Arg::int32(op.constant(group))});
    op.kernels(kWindowKernels);
    // A thread takes up to four filters of a group.
    launchEach(op, "convolve",
               x.dim(0) * group * ceilDiv(filter[0] / group, 4) * productOf(op, std::span(shape).subspan(2)), args);
  }
};

template <bool IsMax>
struct Pool : Window {
  static constexpr const char* kName = IsMax ? "MaxPool" : "AveragePool";
  int64_t countsPadding = 0;
  int64_t storageOrder = 0;

  void fields(FieldList& field) {
    windowFields(field);
    field("ceil_mode", ceilMode);
    IsMax ? field("storage_order", storageOrder) : field("count_include_pad", countsPadding);
  }

  void define(Definition& op) const {
    const Input x = floatInput(op, "x");
    Dims taps;
    for (const int64_t size : kernelShape) taps.push_back(op.constant(size));
    auto [shape, args] = slide(op, x, taps);
    args.insert(args.begin(), {x, op.output("y", kFloat32, shape), IsMax ? 1 : 0, countsPadding != 0 ? 1 : 0});
    op.kernels(kWindowKernels);
    launchEach(op, "pool", productOf(op, shape), args);
  }
};

}  // namespace ferrule::portable
