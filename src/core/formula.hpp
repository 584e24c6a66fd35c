#pragma once

#include <ferrule/expr_pool.hpp>

namespace ferrule::detail {

/// How many of `a`, `b` and `c` are other formulas.
constexpr int operandCount(int32_t op) {
  return op < FERRULE_EXPR_SIZE ? 0 : op == FERRULE_EXPR_SIZE ? 1 : op == FERRULE_EXPR_SELECT ? 3 : 2;
}

/// Applies an operation of two operands.
Evaluator::Result compute(int32_t op, int64_t a, int64_t b);

}  // namespace ferrule::detail
