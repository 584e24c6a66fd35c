#pragma once

#include <ferrule/expr_pool.hpp>

namespace ferrule::detail {

/// How many of `a`, `b` and `c` are other formulas.
constexpr int operandCount(int32_t op) {
  if (op < FERRULE_EXPR_SIZE || op > FERRULE_EXPR_TRUNCATE) return 0;
  if (op == FERRULE_EXPR_SIZE) return 1;
  return op == FERRULE_EXPR_SELECT ? 3 : 2;
}

/// The value of a formula that has operands, from the `results` of the formulas before it.
FERRULE_API Evaluator::Result resultOf(const Formula& formula, std::span<const Evaluator::Result> results);

/// Applies an operation of two operands.
Evaluator::Result compute(int32_t op, int64_t a, int64_t b);

}  // namespace ferrule::detail
