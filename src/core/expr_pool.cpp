#include <algorithm>
#include <new>

#include "core/formula.hpp"

namespace ferrule {
namespace {

bool isConstant(const FerruleExpr* expr, int64_t value) {
  return expr->op == FERRULE_EXPR_CONSTANT && expr->value == value;
}

/// The operand that an operation leaves as it is, or null.
const FerruleExpr* identityOf(int32_t op, const FerruleExpr* a, const FerruleExpr* b) {
  switch (op) {
    case FERRULE_EXPR_ADD:
      return isConstant(b, 0) ? a : isConstant(a, 0) ? b : nullptr;
    case FERRULE_EXPR_SUBTRACT:
      return isConstant(b, 0) ? a : nullptr;
    case FERRULE_EXPR_MULTIPLY:
      return isConstant(b, 1) ? a : isConstant(a, 1) ? b : nullptr;
    case FERRULE_EXPR_FLOOR_DIVIDE:
    case FERRULE_EXPR_CEIL_DIVIDE:
      return isConstant(b, 1) ? a : nullptr;
    case FERRULE_EXPR_MIN:
    case FERRULE_EXPR_MAX:
      return a == b ? a : nullptr;
    default:
      return nullptr;
  }
}

[[gnu::always_inline]] inline uint64_t hashOf(const Formula& formula) {
  const auto wide = [](int32_t part) { return static_cast<uint64_t>(part); };
  const uint64_t operands = (wide(formula.a) << 13) + (wide(formula.b) << 22) + (wide(formula.c) << 31);
  return (formula.value + (wide(formula.op) << 8) + operands) * 0x9E3779B97F4A7C15 >> 32;
}

/// These are called from C, so a failed allocation becomes a null expression.
template <class Make>
const FerruleExpr* orNull(bool& lackedMemory, const Make& make) noexcept {
  try {
    return make();
  } catch (const std::bad_alloc&) {
    lackedMemory = true;
    return nullptr;
  }
}

}  // namespace

ExprPool::ExprPool() : FerruleExprPool{}, table_(64) {
  constant = [](FerruleExprPool* pool, int64_t value) {
    auto& self = *static_cast<ExprPool*>(pool);
    // Most calls ask for a 0 or a 1 that is there.
    const FerruleExpr* first = self.table_[hashOf({.value = value}) & (self.table_.size() - 1)];
    if (first != nullptr && isConstant(first, value)) return first;
    return orNull(self.lackedMemory_, [&] { return self.intern({.value = value}); });
  };
  apply = [](FerruleExprPool* pool, int32_t op, const FerruleExpr* a, const FerruleExpr* b, const FerruleExpr* c) {
    auto& self = *static_cast<ExprPool*>(pool);
    return orNull(self.lackedMemory_, [&] { return self.fold(op, a, b, c); });
  };
}

void ExprPool::clear() {
  lackedMemory_ = false;
  formulas_.clear();
  std::ranges::fill(table_, nullptr);
}

inline const FerruleExpr*& ExprPool::slotOf(const Formula& formula) {
  for (uint64_t probe = hashOf(formula);; ++probe) {
    const FerruleExpr*& slot = table_[probe & (table_.size() - 1)];
    if (slot == nullptr || formulas_[slot->id] == formula) return slot;
  }
}

const FerruleExpr* ExprPool::intern(const Formula& formula) {
  if (2 * formulas_.size() >= table_.size()) [[unlikely]] {
    table_.assign(2 * table_.size(), nullptr);
    for (size_t id = 0; id < formulas_.size(); ++id) slotOf(formulas_[id]) = &nodes_[id];
  }
  const FerruleExpr*& slot = slotOf(formula);
  if (slot != nullptr) return slot;
  const size_t id = formulas_.size();
  FerruleExpr& node = id < nodes_.size() ? nodes_[id] : nodes_.emplace_back();
  node = {this, formula.op, static_cast<int32_t>(id), formula.value};
  formulas_.push_back(formula);
  return slot = &node;
}

const FerruleExpr* ExprPool::fold(int32_t op, const FerruleExpr* a, const FerruleExpr* b, const FerruleExpr* c) {
  const auto isOurs = [this](const FerruleExpr* expr) { return expr != nullptr && expr->pool == this; };
  if (op < FERRULE_EXPR_ADD || op > FERRULE_EXPR_TRUNCATE || !isOurs(a) || !isOurs(b)) return nullptr;
  if (op == FERRULE_EXPR_SELECT) {
    if (!isOurs(c)) return nullptr;
    if (a->op == FERRULE_EXPR_CONSTANT) return a->value != 0 ? b : c;
    return intern({op, a->id, b->id, c->id});
  }
  if (a->op == FERRULE_EXPR_CONSTANT && b->op == FERRULE_EXPR_CONSTANT) {
    // An overflow stays a formula: it is an error only where its value is needed.
    const auto [value, state] = detail::compute(op, a->value, b->value);
    if (state == Evaluator::State::kKnown) return intern({.value = value});
  }
  const FerruleExpr* same = identityOf(op, a, b);
  return same != nullptr ? same : intern({op, a->id, b->id});
}

}  // namespace ferrule
