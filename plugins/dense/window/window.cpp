#include "window/window.hpp"

#include <algorithm>

namespace ferrule::dense {
namespace {

bool isListOf(const Ints& list, size_t size, int64_t least) {
  const auto isInRange = [&](int64_t value) { return value >= least && value < 1 << 24; };
  return (list.empty() || list.size() == size) && std::ranges::all_of(list, isInRange);
}

}  // namespace

Window::Padding Window::padding() const {
  if (autoPad.empty()) return kAsListed;
  return static_cast<Padding>(choiceOf("auto_pad", autoPad, {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"}));
}

WindowAxes Window::axesOver(Definition& op, const Dims& shape, const Dims& taps) const {
  require(shape.size() >= 3 && shape.size() <= 5, "it takes images of one to three dimensions");
  const size_t count = shape.size() - 2;
  require(taps.size() == count && isListOf(kernelShape, count, 1) && isListOf(strides, count, 1) &&
              isListOf(dilations, count, 1) && isListOf(pads, 2 * count, 0),
          "its kernel_shape, strides, dilations or pads do not fit the image");
  const auto listed = [&](const Ints& list, size_t index, int64_t absent) {
    return op.constant(list.empty() ? absent : list[index]);
  };
  const Ints used = padding() == kAsListed ? pads : Ints();
  WindowAxes axes;
  for (size_t i = 0; i < count; ++i) {
    const WindowAxis axis{.size = shape[i + 2],
                          .taps = taps[i],
                          .stride = listed(strides, i, 1),
                          .dilation = listed(dilations, i, 1),
                          .before = listed(used, i, 0),
                          .after = listed(used, count + i, 0)};
    require(op, less(0, axis.taps) * less(axis.size + 2 * axis.reach(), 1 << 30), "its window is empty or too large");
    if (!kernelShape.empty()) require(op, equal(axis.taps, kernelShape[i]), "its kernel_shape is not its weights'");
    axes.push_back(axis);
  }
  return axes;
}

void Window::convolveAlong(Definition& op, WindowAxis& axis) const {
  if (keepsSize()) {
    axis.steps = ceilDiv(axis.size, axis.stride);
    const Expr needed = (axis.steps - 1) * axis.stride + axis.reach() - axis.size;
    // Where the windows leave the end of the image unread, ONNX Runtime moves them inwards by this much.
    sharePadding(axis, needed + less(needed, 0));
  } else {
    axis.steps = axis.room() / axis.stride + 1;
  }
  require(op, less(0, axis.steps), "its window does not fit the padded image");
}

void Window::sharePadding(WindowAxis& axis, Expr total) const {
  axis.before = truncatedQuotient(total + (padding() == kSameUpper ? 0 : 1), 2);
  axis.after = total - axis.before;
}

Dims slidingValues(const Definition& op, const WindowAxes& axes) {
  Dims values;
  for (const WindowAxis& axis : axes) values.insert(values.end(), {axis.taps, axis.stride, axis.dilation, axis.before});
  if (axes.size() == 1) values.insert(values.end(), {op.constant(1), op.constant(1), op.constant(1), op.constant(0)});
  return values;
}

Dims outputShapeOf(const Input& x, Expr channels, const WindowAxes& axes) {
  Dims dims{x.dim(0), channels};
  for (const WindowAxis& axis : axes) dims.push_back(axis.steps);
  return dims;
}

Expr truncatedQuotient(Expr a, Expr b) {
  return b.constant() == 1 ? a : select(less(a, 0), ceilDiv(a, b), a / b);
}

void passWindow(Launch& launch, const WindowAxes& axes, size_t count) {
  for (size_t i = axes.size(); i < count; ++i) launch.pass(1, 1, 1, 1, 1, 0);
  for (const WindowAxis& axis : axes)
    launch.pass(axis.size, axis.steps, axis.taps, axis.stride, axis.dilation, axis.before);
}

void passImage(Launch& launch, const Dims& strides) {
  launch.pass(strides[0], strides[1]);
  for (size_t axis = strides.size(); axis < 5; ++axis) launch.pass(0);
  for (size_t axis = 2; axis < strides.size(); ++axis) launch.pass(strides[axis]);
}

}  // namespace ferrule::dense
