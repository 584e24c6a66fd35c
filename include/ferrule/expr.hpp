/// Arithmetic on int64 formulas of a node's inputs. Header-only, so that plugins can use it.
#pragma once

#include <ferrule/abi.h>

#include <bit>
#include <concepts>
#include <cstdint>
#include <optional>

namespace ferrule {

/// A formula, or a plain integer that joins the pool of the formula that it meets. Valid while its pool lives.
/// Mixing two pools gives a null expression, which whatever takes an expression refuses.
class Expr {
 public:
  Expr() = default;
  Expr(const FerruleExpr* node) : node_(node) {}
  template <std::integral T>
  Expr(T value) : literal_(static_cast<int64_t>(value)) {}

  explicit operator bool() const { return node_ != nullptr || literal_.has_value(); }

  /// The value, where it is the same at every shape.
  std::optional<int64_t> constant() const {
    return node_ != nullptr && node_->op == FERRULE_EXPR_CONSTANT ? node_->value : literal_;
  }

  /// NULL for a null expression and for a plain integer.
  const FerruleExpr* node() const { return node_; }

  /// This expression as a member of `pool`; NULL if it is null or foreign.
  const FerruleExpr* in(FerruleExprPool& pool) const {
    if (literal_) return pool.constant(&pool, *literal_);
    return node_ != nullptr && node_->pool == &pool ? node_ : nullptr;
  }

  /// At least one operand must be a formula: plain integers have C++'s arithmetic.
  static Expr apply(int32_t op, Expr a, Expr b, Expr c = nullptr) {
    const FerruleExpr* any = a.node_ != nullptr ? a.node_ : b.node_ != nullptr ? b.node_ : c.node_;
    if (any == nullptr) return {};
    FerruleExprPool& pool = *any->pool;
    return pool.apply(&pool, op, a.in(pool), b.in(pool), c.in(pool));
  }

  friend Expr operator+(Expr a, Expr b) { return apply(FERRULE_EXPR_ADD, a, b); }
  friend Expr operator-(Expr a, Expr b) { return apply(FERRULE_EXPR_SUBTRACT, a, b); }
  friend Expr operator*(Expr a, Expr b) { return apply(FERRULE_EXPR_MULTIPLY, a, b); }
  /// Rounds down, as in Python.
  friend Expr operator/(Expr a, Expr b) { return apply(FERRULE_EXPR_FLOOR_DIVIDE, a, b); }
  friend Expr operator%(Expr a, Expr b) { return apply(FERRULE_EXPR_MODULO, a, b); }
  friend Expr ceilDiv(Expr a, Expr b) { return apply(FERRULE_EXPR_CEIL_DIVIDE, a, b); }
  friend Expr min(Expr a, Expr b) { return apply(FERRULE_EXPR_MIN, a, b); }
  friend Expr max(Expr a, Expr b) { return apply(FERRULE_EXPR_MAX, a, b); }
  friend Expr equal(Expr a, Expr b) { return apply(FERRULE_EXPR_EQUAL, a, b); }
  friend Expr less(Expr a, Expr b) { return apply(FERRULE_EXPR_LESS, a, b); }
  friend Expr select(Expr condition, Expr yes, Expr no) { return apply(FERRULE_EXPR_SELECT, condition, yes, no); }

  // Arithmetic in float32, on formulas that stand for a float's bits.
  friend Expr toFloat(Expr integer) { return apply(FERRULE_EXPR_TO_FLOAT, integer, 0); }
  friend Expr toInteger(Expr real) { return apply(FERRULE_EXPR_TRUNCATE, real, 0); }
  friend Expr floatAdd(Expr a, Expr b) { return apply(FERRULE_EXPR_FLOAT_ADD, a, b); }
  friend Expr floatMultiply(Expr a, Expr b) { return apply(FERRULE_EXPR_FLOAT_MULTIPLY, a, b); }
  friend Expr floatDivide(Expr a, Expr b) { return apply(FERRULE_EXPR_FLOAT_DIVIDE, a, b); }
  /// The bits are those of an int32, so `Arg::int32` passes them, and a kernel's `floatFromBits` gives the float.
  static Expr fromFloat(float value) { return std::bit_cast<int32_t>(value); }

 private:
  const FerruleExpr* node_ = nullptr;
  std::optional<int64_t> literal_;
};

}  // namespace ferrule
