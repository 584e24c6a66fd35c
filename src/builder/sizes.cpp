#include "builder/sizes.hpp"

#include <algorithm>
#include <new>

#include "core/formula.hpp"

namespace ferrule::detail {
namespace {

bool isLiteral(Size size) {
  return size->op == FERRULE_EXPR_CONSTANT;
}

Evaluator::Result resultFor(std::optional<int64_t> value) {
  return value ? Evaluator::Result{*value, Evaluator::State::kKnown} : Evaluator::Result();
}

}  // namespace

Size Sizes::noted(Size size) {
  if (size == nullptr) throw std::bad_alloc();
  if (size->id < std::ssize(sizes_)) return size;
  const Formula formula = pool_.formulas()[size->id];
  sizes_.push_back(size);
  least_.push_back(boundOf(formula));
  const auto own = resultFor(isLiteral(size) ? std::optional(size->value) : std::nullopt);
  for (auto& values : values_) values.push_back(operandCount(formula.op) > 0 ? resultOf(formula, values) : own);
  return size;
}

int64_t Sizes::boundOf(const Formula& formula) const {
  if (formula.op == FERRULE_EXPR_CONSTANT) return formula.value;
  if (formula.op == FERRULE_EXPR_EQUAL || formula.op == FERRULE_EXPR_LESS) return 0;
  if (operandCount(formula.op) < 2) return INT64_MIN;
  const int64_t a = least_[formula.a];
  const int64_t b = least_[formula.b];
  if (formula.op == FERRULE_EXPR_SELECT) return std::min(b, least_[formula.c]);
  if (formula.op == FERRULE_EXPR_MIN) return std::min(a, b);
  if (formula.op == FERRULE_EXPR_MAX) return std::max(a, b);
  int64_t sum = 0;
  if (formula.op == FERRULE_EXPR_ADD)
    return a == INT64_MIN || b == INT64_MIN || __builtin_add_overflow(a, b, &sum) ? INT64_MIN : sum;
  if (a < 0 || b < 0 || formula.op < FERRULE_EXPR_MULTIPLY || formula.op > FERRULE_EXPR_MODULO) return INT64_MIN;
  return formula.op == FERRULE_EXPR_MULTIPLY && a > 0 && b > 0 ? 1 : 0;
}

Size Sizes::unknown(const Unknown& known) {
  const Size size = noted(pool_.dimension(unknowns_++, 0).node());
  least_.back() = known.least;
  values_[static_cast<size_t>(Case::kTypical)].back() = resultFor(known.typical);
  values_[static_cast<size_t>(Case::kMost)].back() = resultFor(known.most);
  values_[static_cast<size_t>(Case::kLikely)].back() = resultFor(known.likely);
  values_[static_cast<size_t>(Case::kGuessed)].back() = resultFor(known.guessed);
  return size;
}

/// A sum has at most one constant, as its second operand, so that (x + 2) - 3 + 1 is x.
Size Sizes::plus(Size size, int64_t offset) {
  const Formula formula = pool_.formulas()[size->id];
  int64_t sum = 0;
  if (formula.op == FERRULE_EXPR_ADD && isLiteral(sizes_[formula.b]) &&
      !__builtin_add_overflow(sizes_[formula.b]->value, offset, &sum)) {
    size = sizes_[formula.a];
    offset = sum;
  }
  return noted(pool_.apply(&pool_, FERRULE_EXPR_ADD, size, constant(offset), nullptr));
}

std::pair<Size, int64_t> Sizes::withoutFactor(Size size) const {
  const Formula formula = pool_.formulas()[size->id];
  if (formula.op != FERRULE_EXPR_MULTIPLY || !isLiteral(sizes_[formula.b])) return {size, 1};
  return {sizes_[formula.a], sizes_[formula.b]->value};
}

/// The same for a product, so that (x * 6) * 4 / 24 is x.
Size Sizes::times(Size size, int64_t factor) {
  const auto [rest, own] = withoutFactor(size);
  int64_t product = 0;
  if (!__builtin_mul_overflow(own, factor, &product)) {
    size = rest;
    factor = product;
  }
  return noted(pool_.apply(&pool_, FERRULE_EXPR_MULTIPLY, size, constant(factor), nullptr));
}

bool Sizes::isEquality(Size condition, Size a, Size b) const {
  const Formula formula = pool_.formulas()[condition->id];
  return formula.op == FERRULE_EXPR_EQUAL && std::minmax(formula.a, formula.b) == std::minmax(a->id, b->id);
}

/// Null where no rule applies.
Size Sizes::simplified(int32_t op, Size a, Size b, Size c) {
  const auto exceeds = [&](Size size, Size bound, int64_t by) {
    return isLiteral(bound) && bound->value < INT64_MAX && leastOf(size) >= bound->value + by;
  };
  switch (op) {
    case FERRULE_EXPR_ADD:
      if (isLiteral(b)) return plus(a, b->value);
      return isLiteral(a) ? plus(b, a->value) : nullptr;
    case FERRULE_EXPR_SUBTRACT:
      if (a == b) return constant(0);
      return isLiteral(b) && b->value != INT64_MIN ? plus(a, -b->value) : nullptr;
    case FERRULE_EXPR_MULTIPLY:
      if (valueOf(a) == 0 || valueOf(b) == 0) return constant(0);
      if (isLiteral(b)) return times(a, b->value);
      return isLiteral(a) ? times(b, a->value) : nullptr;
    case FERRULE_EXPR_FLOOR_DIVIDE: {
      const auto [rest, factor] = withoutFactor(a);
      return isLiteral(b) && b->value > 0 && factor % b->value == 0 ? times(rest, factor / b->value) : nullptr;
    }
    case FERRULE_EXPR_EQUAL:
      if (a == b) return constant(1);
      return exceeds(a, b, 1) || exceeds(b, a, 1) ? constant(0) : nullptr;
    case FERRULE_EXPR_LESS:
      if (a == b || exceeds(a, b, 0)) return constant(0);
      return exceeds(b, a, 1) ? constant(1) : nullptr;
    case FERRULE_EXPR_MAX:
      if (exceeds(a, b, 0)) return a;
      return exceeds(b, a, 0) ? b : nullptr;
    case FERRULE_EXPR_SELECT:
      if (b == c || leastOf(a) > 0) return b;
      // Where the two are equal it does not matter which is taken, as in a broadcast with 1.
      return isEquality(a, b, c) ? c : nullptr;
    default:
      return nullptr;
  }
}

Size Sizes::apply(int32_t op, Size a, Size b, Size c) {
  const Size simple = simplified(op, a, b, c);
  return simple != nullptr ? simple : noted(pool_.apply(&pool_, op, a, b, c));
}

std::vector<Size> Sizes::substitute(const Plan& plan, std::span<const int32_t> formulas,
                                    const std::function<Size(const Formula&)>& read) {
  const size_t end = formulas.empty() ? 0 : std::ranges::max(formulas) + 1;
  std::vector<bool> isNeeded(end);
  for (const int32_t id : formulas) isNeeded[id] = true;
  for (size_t id = end; id-- > 0;) {
    const Formula& formula = plan.formulas[id];
    if (!isNeeded[id] || operandCount(formula.op) < 2) continue;
    isNeeded[formula.a] = isNeeded[formula.b] = true;
    if (formula.op == FERRULE_EXPR_SELECT) isNeeded[formula.c] = true;
  }
  std::vector<Size> made(end);
  for (size_t id = 0; id < end; ++id) {
    if (!isNeeded[id]) continue;
    const Formula& formula = plan.formulas[id];
    if (formula.op == FERRULE_EXPR_CONSTANT) {
      made[id] = constant(formula.value);
    } else if (operandCount(formula.op) >= 2) {
      const Size third = formula.op == FERRULE_EXPR_SELECT ? made[formula.c] : nullptr;
      made[id] = apply(formula.op, made[formula.a], made[formula.b], third);
    } else {
      if (formula.op != FERRULE_EXPR_SIZE) made[id] = read(formula);
      const bool isCount = formula.op == FERRULE_EXPR_SIZE || formula.op == FERRULE_EXPR_DIMENSION;
      if (made[id] == nullptr) made[id] = unknown({isCount ? 0 : INT64_MIN});
    }
  }
  std::vector<Size> result;
  result.reserve(formulas.size());
  for (const int32_t id : formulas) result.push_back(made[id]);
  return result;
}

std::optional<int64_t> Sizes::valueOf(Size size, Case assumed) const {
  const auto [value, state] = values_[static_cast<size_t>(assumed)][size->id];
  return state == Evaluator::State::kKnown ? std::optional(value) : std::nullopt;
}

std::string Sizes::textOf(Size size) const {
  return isLiteral(size) ? std::to_string(size->value) : "size" + std::to_string(size->id);
}

}  // namespace ferrule::detail
