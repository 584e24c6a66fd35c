#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "core/formula.hpp"

namespace ferrule {
namespace {

using Result = Evaluator::Result;
using enum Evaluator::State;

Result divide(int32_t op, int64_t a, int64_t b) {
  if (b == 0) return {0, kDivisionByZero};
  if (a == INT64_MIN && b == -1) return {0, op == FERRULE_EXPR_MODULO ? kKnown : kOverflow};
  const int64_t rest = a % b;
  const bool truncatedUp = rest != 0 && (rest < 0) != (b < 0);
  if (op == FERRULE_EXPR_MODULO) return {truncatedUp ? rest + b : rest, kKnown};
  const int64_t floor = a / b - (truncatedUp ? 1 : 0);
  return {op == FERRULE_EXPR_CEIL_DIVIDE && rest != 0 ? floor + 1 : floor, kKnown};
}

Result computeInFloats(int32_t op, int64_t a, int64_t b) {
  const auto bitsOf = [](float real) { return Result{std::bit_cast<int32_t>(real), kKnown}; };
  if (op == FERRULE_EXPR_TO_FLOAT) return bitsOf(static_cast<float>(a));
  const auto x = std::bit_cast<float>(static_cast<int32_t>(a));
  const auto y = std::bit_cast<float>(static_cast<int32_t>(b));
  if (op == FERRULE_EXPR_FLOAT_ADD) return bitsOf(x + y);
  if (op == FERRULE_EXPR_FLOAT_MULTIPLY) return bitsOf(x * y);
  if (op == FERRULE_EXPR_FLOAT_DIVIDE) return bitsOf(x / y);
  return std::abs(x) < 0x1p63F ? Result{static_cast<int64_t>(x), kKnown} : Result{0, kOverflow};
}

}  // namespace

Result detail::compute(int32_t op, int64_t a, int64_t b) {
  int64_t value = 0;
  const auto unless = [&](bool overflowed) { return overflowed ? Result{0, kOverflow} : Result{value, kKnown}; };
  switch (op) {
    case FERRULE_EXPR_ADD:
      return unless(__builtin_add_overflow(a, b, &value));
    case FERRULE_EXPR_SUBTRACT:
      return unless(__builtin_sub_overflow(a, b, &value));
    case FERRULE_EXPR_MULTIPLY:
      return unless(__builtin_mul_overflow(a, b, &value));
    case FERRULE_EXPR_MIN:
      return {std::min(a, b), kKnown};
    case FERRULE_EXPR_MAX:
      return {std::max(a, b), kKnown};
    case FERRULE_EXPR_EQUAL:
      return {a == b ? 1 : 0, kKnown};
    case FERRULE_EXPR_LESS:
      return {a < b ? 1 : 0, kKnown};
    default:
      return op > FERRULE_EXPR_SELECT ? computeInFloats(op, a, b) : divide(op, a, b);
  }
}

Result detail::resultOf(const Formula& formula, std::span<const Result> results) {
  const Result a = results[formula.a];
  if (formula.op == FERRULE_EXPR_SIZE || a.state != kKnown) return a;
  if (formula.op == FERRULE_EXPR_SELECT) return results[a.value != 0 ? formula.b : formula.c];
  const Result b = results[formula.b];
  return b.state != kKnown ? b : compute(formula.op, a.value, b.value);
}

bool isWellFormed(std::span<const Formula> formulas) {
  for (size_t id = 0; id < formulas.size(); ++id) {
    const Formula& formula = formulas[id];
    if (formula.op < FERRULE_EXPR_CONSTANT || formula.op > FERRULE_EXPR_ROOM) return false;
    const std::array operands{formula.a, formula.b, formula.c};
    for (int i = 0; i < detail::operandCount(formula.op); ++i) {
      if (static_cast<size_t>(operands[i]) >= id) return false;
    }
  }
  return true;
}

Evaluator::Evaluator(std::span<const Formula> formulas) : formulas_(formulas), results_(formulas.size()) {
  for (size_t id = 0; id < formulas.size(); ++id) {
    if (formulas[id].op == FERRULE_EXPR_CONSTANT) {
      results_[id] = {formulas[id].value, kKnown};
    } else if (detail::operandCount(formulas[id].op) == 0) {
      leaves_.push_back(static_cast<int32_t>(id));
    }
  }
}

void Evaluator::evaluate() {
  for (size_t id = 0; id < formulas_.size(); ++id) {
    if (detail::operandCount(formulas_[id].op) != 0) results_[id] = detail::resultOf(formulas_[id], results_);
  }
  stale_ = false;
}

}  // namespace ferrule
