// Copies, and chains of elementwise steps. A chain takes a block of elements through all of its steps while that is in
// the first cache.
#include <array>

#include "elementwise/functions.h"

#include "cpu/filters.hpp"
#include "cpu/loops.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/chain.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include "cpu/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::dense::HWY_NAMESPACE {
namespace {

using Offsets = StridedLoop::Offsets;

/// Cuts a loop's rows and columns into blocks.
class Blocks {
 public:
  Blocks(const StridedLoop& loop, int64_t rows, int64_t columns)
      : loop_(loop),
        rows_(rows),
        columns_(columns),
        down_(ceilDiv(loop.rows().size, rows)),
        across_(ceilDiv(loop.columns().size, columns)) {}

  int64_t count() const { return loop_.count() / (loop_.rows().size * loop_.columns().size) * down_ * across_; }

  /// Calls `visit(offsetOf, first row, rows, columns)` for each of them.
  template <class Visit>
  HWY_INLINE void forEach(const Share& share, const Visit& visit) const {
    const StridedLoop::Axis& rows = loop_.rows();
    const StridedLoop::Axis& columns = loop_.columns();
    int64_t sheet = share.first / across_ / down_;
    int64_t row = share.first / across_ % down_ * rows_;
    int64_t column = share.first % across_ * columns_;
    Offsets corner = loop_.offsetsOf(sheet, 2);
    for (int64_t left = share.size(); left > 0; --left) {
      const auto offsetOf = [&](size_t tensor) {
        return corner[tensor] + row * rows.strides[tensor] + column * columns.strides[tensor];
      };
      visit(offsetOf, row, std::min(rows_, rows.size - row), std::min(columns_, columns.size - column));
      column += columns_;
      if (column < columns.size) continue;
      column = 0;
      row += rows_;
      if (row < rows.size) continue;
      row = 0;
      corner = loop_.offsetsOf(++sheet, 2);
    }
  }

 private:
  const StridedLoop& loop_;
  int64_t rows_;
  int64_t columns_;
  int64_t down_;
  int64_t across_;
};

template <class Float>
Block<Float> blockOf(const StridedLoop& loop, size_t tensor, Float* first) {
  return {first, loop.rows().strides[tensor], loop.columns().strides[tensor]};
}

void copyStridedHere(const plugin::Call& call, StridedLoop& loop, const float* from, float* to) {
  if (loop.count() == 0) return;
  loop.simplify();
  loop.takeAsRows(1);
  constexpr int64_t kFloats = 8192;
  constexpr int64_t kSide = 512;  // Of a transposition, whose runs of writes are then long enough to be fetched ahead.
  const bool transposes = loop.columns().strides[1] != 1 && loop.rows().strides[1] == 1;
  const int64_t columns = std::min(
      loop.columns().size, transposes ? std::max(kSide, kFloats / wholeBlocks(loop.rows().size) / 16 * 16) : kFloats);
  const Blocks blocks(
      loop, transposes ? std::max<int64_t>(wholeBlocks(kFloats / columns), 256) : ceilDiv(kFloats, columns), columns);
  const int64_t tasks = tasksFor(call, blocks.count(), loop.count() / 4);
  call.parallelFor(tasks, [&](int64_t task, int /*worker*/) HWY_ATTR {
    blocks.forEach({blocks.count(), tasks, task},
                   [&](const auto& offsetOf, int64_t /*row*/, int64_t height, int64_t width) HWY_ATTR {
                     copyBlock(blockOf(loop, 1, from + offsetOf(1)), blockOf(loop, 0, to + offsetOf(0)), height, width);
                   });
  });
}

template <class Function>
HWY_INLINE void mapRun(const float* a, const float* b, float* to, int64_t count, const Function& function) {
  int64_t i = 0;
  HWY_UNROLL(2)
  for (; i + kLanes <= count; i += kLanes) store(function(load(a + i), load(b + i)), to + i);
  if (i < count) store(function(load(a + i, count - i), load(b + i, count - i)), to + i, count - i);
}

HWY_INLINE Vector hardSigmoid(Vector x, float alpha, float beta) {
  return atMost(atLeast(hn::Add(hn::Mul(x, splat(alpha)), splat(beta)), zeros()), splat(1));
}

/// As functions.h has them.
void applyStep(const ChainStep& step, const float* first, const float* second, float* to, int64_t count) {
  const float alpha = step.alpha;
  const float beta = step.beta;
#define FERRULE_STEP(code, result) \
  case code:                       \
    return mapRun(first, second, to, count, [&](Vector a, [[maybe_unused]] Vector b) HWY_ATTR { return result; })
  switch (step.code) {
    FERRULE_STEP(kReciprocal, hn::Div(splat(1), a));
    FERRULE_STEP(kSqrt, hn::Sqrt(a));
    FERRULE_STEP(kRelu, atLeast(a, zeros()));
    FERRULE_STEP(kLeakyRelu, hn::IfThenElse(hn::Lt(a, zeros()), hn::Mul(a, splat(alpha)), a));
    FERRULE_STEP(kClip, atMost(atLeast(a, splat(alpha)), splat(beta)));
    FERRULE_STEP(kHardSigmoid, hardSigmoid(a, alpha, beta));
    FERRULE_STEP(kHardSwish, hn::Mul(a, hardSigmoid(a, 1 / 6.0F, 0.5F)));
    FERRULE_STEP(kExp, exponential(a));
    FERRULE_STEP(kErf, errorFunction(a));
    FERRULE_STEP(kSigmoid, sigmoid(a));
    FERRULE_STEP(kTanh, hyperbolicTangent(a));
    FERRULE_STEP(kSwish, hn::Mul(a, sigmoid(hn::Mul(a, splat(alpha)))));
    FERRULE_STEP(kGelu,
                 hn::Mul(a, hn::MulAdd(errorFunction(hn::Mul(a, splat(0.70710678F))), splat(0.5F), splat(0.5F))));
    FERRULE_STEP(kGeluByTanh,
                 hn::Mul(a, sigmoid(hn::Mul(a, hn::MulAdd(hn::Mul(a, a), splat(0.07135481F), splat(1.59576912F))))));
    FERRULE_STEP(kAdd, hn::Add(a, b));
    FERRULE_STEP(kSub, hn::Sub(a, b));
    FERRULE_STEP(kMul, hn::Mul(a, b));
    FERRULE_STEP(kDiv, hn::Div(a, b));
    FERRULE_STEP(kMin, hn::IfThenElse(hn::IsNaN(b), b, atMost(a, b)));
    FERRULE_STEP(kMax, hn::IfThenElse(hn::IsNaN(b), b, atLeast(a, b)));
    FERRULE_STEP(kPRelu, hn::IfThenElse(hn::Gt(a, zeros()), a, hn::Mul(a, b)));
    default:
      return;
  }
#undef FERRULE_STEP
}

constexpr int64_t kChainBlock = 512;

/// Whether a block of the tensor is in one piece.
bool isContiguous(const StridedLoop& loop, size_t tensor, int64_t rows, int64_t columns) {
  return (columns == 1 || loop.columns().strides[tensor] == 1) && (rows == 1 || loop.rows().strides[tensor] == columns);
}

/// `from` is where row `first` would be if each were there only once.
void repeatRows(Block<const float> from, int64_t first, int64_t factor, float* to, int64_t rows, int64_t columns) {
  const float* source = from.at(first / factor - first, 0);
  for (int64_t left = factor - first % factor; rows > 0; left = factor, source += from.rowStride) {
    const int64_t count = std::min(left, rows);
    copyBlock({source, 0, from.columnStride}, {to, columns, 1}, count, columns);
    to += count * columns;
    rows -= count;
  }
}

void runChainOn(const plugin::Call& call, const StridedLoop& loop, const Blocks& blocks, const Share& share, int inputs,
                std::span<const ChainStep> steps, const Upsampling& upsampling) {
  HWY_ALIGN float buffers[kMostChainInputs + kMostChainSteps][kChainBlock];
  std::array<const float*, kMostChainInputs + kMostChainSteps> operands{};
  // What each input's buffer holds: an input that is broadcast is the same in block after block.
  std::array<std::array<int64_t, 3>, kMostChainInputs> held{};
  blocks.forEach(share, [&](const auto& offsetOf, int64_t row, int64_t rows, int64_t columns) HWY_ATTR {
    for (int i = 0; i < inputs; ++i) {
      operands[i] = call.input(i).data<float>() + offsetOf(i + 1);
      if (upsampling.inputs[i]) {
        repeatRows(blockOf(loop, i + 1, operands[i]), row, upsampling.factor, buffers[i], rows, columns);
        operands[i] = buffers[i];
        continue;
      }
      if (isContiguous(loop, i + 1, rows, columns)) continue;
      const std::array wanted{offsetOf(i + 1), rows, columns};
      if (std::exchange(held[i], wanted) != wanted)
        copyBlock(blockOf(loop, i + 1, operands[i]), {buffers[i], columns, 1}, rows, columns);
      operands[i] = buffers[i];
    }
    float* y = call.output(0).data<float>() + offsetOf(0);
    const bool writesThere = isContiguous(loop, 0, rows, columns);
    size_t next = inputs;
    for (const ChainStep& step : steps) {
      float* to = writesThere && &step == &steps.back() ? y : buffers[next];
      applyStep(step, operands[step.a], operands[step.b], to, rows * columns);
      operands[next++] = to;
    }
    if (!writesThere) copyBlock({operands[next - 1], columns, 1}, blockOf(loop, 0, y), rows, columns);
  });
}

StridedLoop::Axis axisOf(const plugin::Call& call, int inputs, int back, const Upsampling& upsampling) {
  StridedLoop::Axis axis{call.output(0).dim(back), {call.output(0).stride(back)}};
  for (int i = 0; i < inputs; ++i) {
    const plugin::TensorView x = call.input(i);
    const bool moves = -back <= x.rank() && (x.dim(back) != 1 || (upsampling.inputs[i] && back >= -2));
    axis.strides[i + 1] = moves ? x.stride(back) : 0;
  }
  return axis;
}

/// With upsampling, a row is a pixel, and the axis of an image's rows is split into the input's rows and their repeats.
StridedLoop loopOf(const plugin::Call& call, int inputs, const Upsampling& upsampling) {
  const auto axis = [&](int back) { return axisOf(call, inputs, back, upsampling); };
  StridedLoop loop;
  if (upsampling.inputs.none()) {
    for (int back = -call.output(0).rank(); back < 0; ++back) loop.add(axis(back));
    loop.simplify();
    return loop;
  }
  StridedLoop::Axis lines = axis(-2);
  StridedLoop::Axis repeats{upsampling.factor, lines.strides};
  lines.size /= upsampling.factor;
  for (int tensor = 0; tensor <= inputs; ++tensor) {
    const bool isUpsampled = tensor > 0 && upsampling.inputs[tensor - 1];
    lines.strides[tensor] *= isUpsampled ? 1 : upsampling.factor;
    repeats.strides[tensor] *= isUpsampled ? 0 : 1;
  }
  for (const StridedLoop::Axis& outer : {axis(-4), lines, repeats}) loop.add(outer);
  loop.endWith(axis(-1), axis(-3));
  return loop;
}

void runChainHere(const plugin::Call& call, int inputs, std::span<const ChainStep> steps,
                  const Upsampling& upsampling) {
  const StridedLoop loop = loopOf(call, inputs, upsampling);
  if (loop.count() == 0) return;
  // An input in the other layout is transposed in squares.
  bool transposes = false;
  for (int i = 1; i <= inputs; ++i) transposes |= loop.columns().strides[i] > 1 && loop.rows().strides[i] == 1;
  const int64_t columns = std::min(loop.columns().size, transposes ? kChainBlock / 16 : kChainBlock);
  const Blocks blocks(loop, kChainBlock / columns, columns);
  const int64_t tasks = tasksFor(call, blocks.count(), loop.count() * (std::ssize(steps) + inputs) / 8);
  call.parallelFor(tasks, [&](int64_t task, int /*worker*/) {
    runChainOn(call, loop, blocks, {blocks.count(), tasks, task}, inputs, steps, upsampling);
  });
}

}  // namespace
}  // namespace ferrule::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::dense {

HWY_EXPORT(copyStridedHere);
HWY_EXPORT(runChainHere);

void copyStrided(const plugin::Call& call, StridedLoop& loop, const float* from, float* to) {
  HWY_DYNAMIC_DISPATCH(copyStridedHere)(call, loop, from, to);
}

void runChain(const plugin::Call& call, int inputs, std::span<const ChainStep> steps, const Upsampling& upsampling) {
  HWY_DYNAMIC_DISPATCH(runChainHere)(call, inputs, steps, upsampling);
}

}  // namespace ferrule::dense
#endif
