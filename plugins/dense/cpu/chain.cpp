// Chains of elementwise steps. A chain takes a block of elements through all of its steps while that is in
// the first cache.
#include <array>
#include <cfloat>
#include <cmath>
#include <numbers>

#include "elementwise/functions.h"

#include "cpu/filters.hpp"
#include "cpu/loops.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "cpu/chain.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/contrib/math/math-inl.h>

#include "cpu/blocks-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::dense::HWY_NAMESPACE {
namespace {

template <class Float>
Block<Float> blockOf(const StridedLoop& loop, size_t tensor, Float* first) {
  return {first, loop.rows().strides[tensor], loop.columns().strides[tensor]};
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

HWY_INLINE Vector gelu(Vector x) {
  Vector half[]{hn::Mul(x, splat(0.5F))};
  gateByErrorFunction(half, std::numbers::sqrt2_v<float>);
  return half[0];
}

HWY_INLINE Vector withEachLane(Vector a, Vector b, float (*function)(float, float)) {
  HWY_ALIGN float lanes[2 * kLanes];
  store(a, lanes);
  store(b, lanes + kLanes);
  for (int64_t i = 0; i < kLanes; ++i) lanes[i] = function(lanes[i], lanes[kLanes + i]);
  return load(lanes);
}

HWY_INLINE bool areAllBetween(Vector x, float least, float most) {
  return hn::AllTrue(Floats(), hn::And(hn::Ge(x, splat(least)), hn::Le(x, splat(most))));
}

/// Highway's functions hold only within these bounds.
HWY_INLINE Vector logarithm(Vector x) {
  if (areAllBetween(x, FLT_MIN, FLT_MAX)) return hn::Log(Floats(), x);
  const auto isTiny = hn::Lt(x, splat(FLT_MIN));
  const Vector raised = hn::Log(Floats(), hn::IfThenElse(isTiny, hn::Mul(x, splat(0x1p24F)), x));
  const Vector finite = hn::Sub(raised, hn::IfThenElseZero(isTiny, splat(24 * std::numbers::ln2_v<float>)));
  const Vector positive = hn::IfThenElse(hn::Gt(x, splat(FLT_MAX)), x, finite);
  const Vector other = hn::IfThenElse(hn::Eq(x, zeros()), splat(-INFINITY), hn::NaN(Floats()));
  return hn::IfThenElse(hn::Gt(x, zeros()), positive, other);
}

HWY_INLINE Vector sine(Vector x) {
  if (areAllBetween(x, -39000, 39000)) return hn::Sin(Floats(), x);
  return withEachLane(x, x, [](float each, float /*unused*/) { return std::sin(each); });
}

HWY_INLINE Vector cosine(Vector x) {
  if (areAllBetween(x, -39000, 39000)) return hn::Cos(Floats(), x);
  return withEachLane(x, x, [](float each, float /*unused*/) { return std::cos(each); });
}

HWY_INLINE Vector power(Vector base, Vector exponent) {
  if (areAllBetween(exponent, 2, 2)) return hn::Mul(base, base);
  if (areAllBetween(exponent, 3, 3)) return hn::Mul(hn::Mul(base, base), base);
  return withEachLane(base, exponent, [](float a, float b) { return std::pow(a, b); });
}

/// As functions.h has them.
void applyStep(const ChainStep& step, const float* first, const float* second, float* to, int64_t count) {
  const float alpha = step.alpha;
  const float beta = step.beta;
#define FERRULE_STEP(code, result) \
  case code:                       \
    return mapRun(first, second, to, count, [&](Vector a, [[maybe_unused]] Vector b) HWY_ATTR { return result; })
  switch (step.code) {
    FERRULE_STEP(kAbs, hn::Abs(a));
    FERRULE_STEP(kNeg, hn::Neg(a));
    FERRULE_STEP(kFloor, hn::Floor(a));
    FERRULE_STEP(kCeil, hn::Ceil(a));
    FERRULE_STEP(kLog, logarithm(a));
    FERRULE_STEP(kSin, sine(a));
    FERRULE_STEP(kCos, cosine(a));
    FERRULE_STEP(kPow, power(a, b));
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
    FERRULE_STEP(kGelu, gelu(a));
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

/// Copies whole rows, whose columns are where `table` says.
void copyByTable(Block<const float> from, const int32_t* table, float* to, int64_t rows, int64_t columns) {
  for (int64_t column = 0; column < columns; column += kLanes) {
    const int64_t lanes = columns - column;
    const auto offsets = hn::LoadNOr(hn::Set(Ints32(), table[column]), Ints32(), table + column, lanes);
    const int32_t least = hn::ReduceMin(Ints32(), offsets);
    const int32_t span = hn::ReduceMax(Ints32(), offsets) - least + 1;
    for (int64_t row = 0; row < rows; ++row) {
      const float* first = from.at(row, 0);
      const Vector values =
          span <= kLanes
              ? hn::TableLookupLanes(load(first + least, span),
                                     hn::IndicesFromVec(Floats(), hn::Sub(offsets, hn::Set(Ints32(), least))))
              : hn::GatherIndex(Floats(), first, offsets);
      store(values, to + row * columns + column, lanes);
    }
  }
}

void runChainOn(const plugin::Call& call, const StridedLoop& loop, const Blocks& blocks, const Share& share, int inputs,
                std::span<const ChainStep> steps, const Upsampling& upsampling,
                const StridedLoop::OffsetTables& tables) {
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
      if (loop.isContiguous(i + 1, rows, columns)) continue;
      const std::array wanted{offsetOf(i + 1), rows, columns};
      const Block<const float> from = blockOf(loop, i + 1, std::exchange(operands[i], buffers[i]));
      if (std::exchange(held[i], wanted) == wanted) continue;
      if (from.columnStride == StridedLoop::kByTable) {
        copyByTable(from, tables[i + 1].data(), buffers[i], rows, columns);
      } else {
        copyBlock(from, {buffers[i], columns, 1}, rows, columns);
      }
    }
    float* y = call.output(0).data<float>() + offsetOf(0);
    const bool writesThere = loop.isContiguous(0, rows, columns);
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
  StridedLoop::Axis axis = broadcastAxis(call, inputs, back);
  for (int i = 0; i < inputs; ++i) {
    if (upsampling.inputs[i] && back >= -2) axis.strides[i + 1] = call.input(i).stride(back);
  }
  return axis;
}

/// With upsampling, a row is a pixel, and the axis of an image's rows is split into the input's rows and their repeats.
StridedLoop loopOf(const plugin::Call& call, int inputs, const Upsampling& upsampling) {
  if (upsampling.inputs.none()) return broadcastLoop(call, inputs);
  const auto axis = [&](int back) { return axisOf(call, inputs, back, upsampling); };
  StridedLoop loop;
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
  StridedLoop loop = loopOf(call, inputs, upsampling);
  if (loop.count() == 0) return;
  StridedLoop::OffsetTables tables;
  if (upsampling.inputs.none()) loop.flatten(inputs + 1, tables);
  // An input in the other layout is transposed in squares.
  bool transposes = false;
  for (int i = 1; i <= inputs; ++i) transposes |= loop.columns().strides[i] > 1 && loop.rows().strides[i] == 1;
  for (int i = 1; i <= inputs; ++i) transposes &= loop.columns().strides[i] != StridedLoop::kByTable;
  const int64_t columns = std::min(loop.columns().size, transposes ? kChainBlock / 16 : kChainBlock);
  const Blocks blocks(loop, kChainBlock / columns, columns);
  const int64_t tasks = tasksFor(call, blocks.count(), loop.count() * (std::ssize(steps) + inputs) / 8);
  call.parallelFor(tasks, [&](int64_t task, int /*worker*/) {
    runChainOn(call, loop, blocks, {blocks.count(), tasks, task}, inputs, steps, upsampling, tables);
  });
}

}  // namespace
}  // namespace ferrule::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::dense {

HWY_EXPORT(runChainHere);

void runChain(const plugin::Call& call, int inputs, std::span<const ChainStep> steps, const Upsampling& upsampling) {
  HWY_DYNAMIC_DISPATCH(runChainHere)(call, inputs, steps, upsampling);
}

}  // namespace ferrule::dense
#endif
