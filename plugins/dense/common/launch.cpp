#include "common/launch.hpp"

namespace ferrule::dense {

Launch::Launch(Definition& op, const char* kernel)
    : op_(op), kernel_(kernel), args_{0}, condition_(op.constant(1)), farthest_(op.constant(0)) {}

Launch& Launch::onlyIf(Expr condition) {
  condition_ = condition_ * condition;
  return *this;
}

Launch& Launch::fewAxes() {
  axisCount_ = kFewAxes;
  return *this;
}

Launch& Launch::walk(const Dims& dims, TensorLayout layout) {
  dims_ = dims;
  layout_ = layout;
  return axes(dims, 1);
}

Launch& Launch::axes(const Dims& values, int filler) {
  require(values.size() <= axisCount_, "it takes at most 8 axes");
  for (size_t axis = values.size(); axis < axisCount_; ++axis) add(filler);
  for (const Expr value : inMemoryOrder(values, layout_)) add(value);
  return *this;
}

Launch& Launch::operand(const Dims& strides) {
  Expr isRepeated = op_.constant(1);
  for (const Expr stride : strides) isRepeated = select(stride, 0, isRepeated);
  add(select(isDense(op_, dims_, strides, layout_), 1, isRepeated - 1));
  return axes(strides);
}

Launch& Launch::rows(const Dims& dims, const Dims& isReduced, const std::vector<Dims>& operands) {
  Dims kept = dims;
  Dims lineDims = repeated(op_, dims.size(), 1);
  Dims steps = repeated(op_, operands.size(), 0);
  Expr width = op_.constant(1);
  // A line grows outwards by each reduced axis that continues it in every operand.
  for (size_t axis = dims.size(); axis-- > 0;) {
    if (isReduced[axis].constant() == 0) continue;
    const Expr size = select(isReduced[axis], dims[axis], 1);
    const Expr starts = equal(width, 1);
    Expr continues = op_.constant(1);
    for (size_t i = 0; i < operands.size(); ++i) {
      if (starts.constant() != 1) continues = continues * equal(operands[i][axis], steps[i] * width);
      steps[i] = select(starts * isReduced[axis], operands[i][axis], steps[i]);
    }
    const Expr joins = max(starts, continues);
    kept[axis] = select(isReduced[axis], 1, dims[axis]);
    lineDims[axis] = select(joins, 1, size);
    width = width * select(joins, size, 1);
  }
  hasRows_ = true;
  pass(productOf(op_, lineDims), width).walk(kept).axes(lineDims, 1);
  for (size_t i = 0; i < operands.size(); ++i) pass(steps[i]).axes(operands[i]);
  return *this;
}

Launch& Launch::denseRows(const Dims& dims, int first, int end) {
  const Expr inner = productOf(op_, dims, end, dims.size());
  hasRows_ = true;
  dims_ = {productOf(op_, dims, 0, first), inner};
  return pass(productOf(op_, dims, first, end), inner);
}

void Launch::declare() {
  declare(productOf(op_, dims_));
}

void Launch::declare(Expr threads) {
  if (condition_.constant() == 0) return;
  // A small view of a huge tensor can lie past 32 bits. Then this argument does not fit, which is an error.
  args_[0] = Arg::int32(select(less(farthest_, INT32_MAX), threads, farthest_ + 1));
  // A few long rows must still make enough blocks to share among the cores.
  const Expr block = hasRows_ ? select(less(threads, 1024), 4, 64) : op_.constant(64);
  op_.launch(kernel_, {.grid = {select(condition_, ceilDiv(threads, block), 0)}, .block = {block}}, args_);
}

void Launch::add(const Input& input) {
  args_.emplace_back(input);
  if (input.rank() == 0 || !input.stride(0)) return;
  Expr last = op_.constant(0);
  for (int axis = 0; axis < input.rank(); ++axis) last = last + (input.dim(axis) - 1) * input.stride(axis);
  farthest_ = farthest_.constant() ? last : max(farthest_, last);
}

void Launch::add(const Output& output) {
  args_.emplace_back(output);
}

void Launch::add(const Arg& arg) {
  args_.push_back(arg);
}

void Launch::add(Expr value) {
  add(Arg::int32(value));
}

void Launch::add(int64_t value) {
  add(Arg::int32(value));
}

void Launch::add(int value) {
  add(Arg(value));
}

void Launch::add(float value) {
  add(Arg(value));
}

void Launch::add(DataType type) {
  add(Arg(type));
}

}  // namespace ferrule::dense
