/// The attributes by which ONNX slides a window over an image of one to three axes.
#pragma once

#include <string>

#include "common/launch.hpp"

namespace ferrule::dense {

/// Tap `t` of the window at `step` reads the element `step * stride - before + t * dilation`.
struct WindowAxis {
  Expr size;   ///< The input's.
  Expr steps;  ///< The output's size.
  Expr taps;
  Expr stride;
  Expr dilation;
  Expr before;  ///< The padding. With auto_pad it may be negative.
  Expr after;

  /// From the first tap to the last.
  Expr reach() const { return (taps - 1) * dilation + 1; }
  /// How far the window can move in the padded input.
  Expr room() const { return size + before + after - reach(); }
};

using WindowAxes = std::vector<WindowAxis>;

struct Window {
  enum Padding { kAsListed, kNoPadding, kSameUpper, kSameLower };

  std::string autoPad = "NOTSET";
  Ints kernelShape;
  Ints strides;
  Ints dilations;
  Ints pads;

  void fields(auto&& field) {
    field("auto_pad", autoPad);
    field("kernel_shape", kernelShape);
    field("strides", strides);
    field("dilations", dilations);
    field("pads", pads);
  }

  Padding padding() const;
  bool keepsSize() const { return padding() >= kSameUpper; }

  /// The axes of an image's shape after its channels, with the listed padding, and as yet no `steps`.
  WindowAxes axesOver(Definition& op, const Dims& shape, const Dims& taps) const;
  /// Gives such an axis the `steps` and the padding of a convolution.
  void convolveAlong(Definition& op, WindowAxis& axis) const;
  /// Shares `total` between `before` and `after`, as auto_pad says.
  void sharePadding(WindowAxis& axis, Expr total) const;
};

/// [N, channels, each axis's steps].
Dims outputShapeOf(const Input& x, Expr channels, const WindowAxes& axes);
/// Divides as C does, rounding towards 0.
Expr truncatedQuotient(Expr a, Expr b);

/// Passes `count` times `WINDOW_AXIS`, of which the image's own are the last.
void passWindow(Launch& launch, const WindowAxes& axes, size_t count);
/// The values from which a tactic for the CPU reads the `Sliding` of the rows and of the columns.
Dims slidingValues(const Definition& op, const WindowAxes& axes);
/// Passes `IMAGE`.
void passImage(Launch& launch, const Dims& strides);

}  // namespace ferrule::dense
