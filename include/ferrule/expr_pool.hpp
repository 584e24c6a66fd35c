/// The host's side of expressions: it owns, prints and evaluates them.
#pragma once

#include <ferrule/abi.h>

#include <ferrule/export.hpp>
#include <ferrule/expr.hpp>

#include <compare>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace ferrule {

/// An expression as plain data. Operands are earlier entries of the same array, so an array of these is the stored
/// form. A leaf has its input or output in `a`, and its axis or element in `b`; a size has its bound in `a`.
struct Formula {
  int32_t op = FERRULE_EXPR_CONSTANT;
  int32_t a = 0;
  int32_t b = 0;
  int32_t c = 0;
  int64_t value = 0;  ///< A constant, or a size's index.

  auto operator<=>(const Formula&) const = default;
};

/// Whether every operation is known and every operand comes before its use.
FERRULE_API bool isWellFormed(std::span<const Formula> formulas);

/// "ceilDiv(x.shape[0] * x.shape[1], 256)". A very long formula is cut short.
FERRULE_API std::string toString(std::span<const Formula> formulas, int32_t id,
                                 std::span<const std::string> inputNames);

/// Makes expressions, folding constants and sharing equal ones. Not thread-safe.
class FERRULE_API ExprPool : public FerruleExprPool {
 public:
  ExprPool();
  ExprPool(const ExprPool&) = delete;
  ExprPool& operator=(const ExprPool&) = delete;

  Expr dimension(int32_t input, int32_t axis) { return intern({FERRULE_EXPR_DIMENSION, input, axis}); }
  Expr stride(int32_t input, int32_t axis) { return intern({FERRULE_EXPR_STRIDE, input, axis}); }
  Expr scalar(int32_t input) { return intern({FERRULE_EXPR_SCALAR, input}); }
  Expr element(int32_t input, int32_t index) { return intern({FERRULE_EXPR_ELEMENT, input, index}); }
  Expr outputStride(int32_t output, int32_t axis) { return intern({FERRULE_EXPR_OUTPUT_STRIDE, output, axis}); }
  Expr inPlace(int32_t input) { return intern({FERRULE_EXPR_IN_PLACE, input}); }
  Expr room() { return intern({FERRULE_EXPR_ROOM}); }
  Expr workers() { return intern({FERRULE_EXPR_WORKERS}); }
  Expr size(int32_t index, const FerruleExpr& bound) { return intern({FERRULE_EXPR_SIZE, bound.id, 0, 0, index}); }

  /// Indexed by `FerruleExpr::id`.
  const std::vector<Formula>& formulas() const { return formulas_; }

  /// Whether an expression has been null for lack of memory, where null may have been taken for a default.
  bool lackedMemory() const { return lackedMemory_; }

  /// Ends every expression, and keeps their memory for the next.
  void clear();

 private:
  const FerruleExpr* intern(const Formula& formula);
  const FerruleExpr*& slotOf(const Formula& formula);
  const FerruleExpr* fold(int32_t op, const FerruleExpr* a, const FerruleExpr* b, const FerruleExpr* c);

  std::vector<Formula> formulas_;
  std::deque<FerruleExpr> nodes_;
  std::vector<const FerruleExpr*> table_;  ///< Open addressing, at most half full.
  bool lackedMemory_ = false;
};

/// The values of well-formed formulas, which must outlive it.
class FERRULE_API Evaluator {
 public:
  enum class State : uint8_t { kKnown, kUnknown, kOverflow, kDivisionByZero };

  struct Result {
    int64_t value = 0;
    State state = State::kUnknown;

    bool operator==(const Result&) const = default;
  };

  explicit Evaluator(std::span<const Formula> formulas);

  /// Asks `read(formula)` for each leaf that is no constant; it may answer with `std::nullopt`.
  /// Evaluates only if an answer has changed, and says whether one has.
  template <class Read>
  bool update(const Read& read) {
    bool changed = stale_;
    for (const int32_t id : leaves_) {
      const std::optional<int64_t> value = read(formulas_[id]);
      const Result result{value.value_or(0), value ? State::kKnown : State::kUnknown};
      changed |= result != results_[id];
      results_[id] = result;
    }
    if (changed) evaluate();
    return changed;
  }

  /// Makes the next `update` report a change.
  void invalidate() { stale_ = true; }

  Result operator[](int32_t id) const { return results_[id]; }

 private:
  void evaluate();

  std::span<const Formula> formulas_;
  std::vector<int32_t> leaves_;
  std::vector<Result> results_;
  bool stale_ = true;
};

}  // namespace ferrule
