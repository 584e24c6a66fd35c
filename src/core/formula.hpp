#pragma once

#include <ferrule/expr_pool.hpp>

namespace ferrule::detail {

/// How many of `a`, `b` and `c` are other formulas.
constexpr int operandCount(int32_t op) {
  if (op < FERRULE_EXPR_SIZE || op > FERRULE_EXPR_TRUNCATE) return 0;
  if (op == FERRULE_EXPR_SIZE) return 1;
  return op == FERRULE_EXPR_SELECT ? 3 : 2;
}

/// Applies an operation of two operands.
Evaluator::Result compute(int32_t op, int64_t a, int64_t b);

}  // namespace ferrule::detail
