/// Formulas as a file stores them, and as a plugin makes them, against arithmetic in 128 bits.
#include <ferrule/expr_pool.hpp>

#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <vector>

#include "targets.hpp"

namespace ferrule::fuzz {
namespace {

/// Absent after an overflow or a division by zero.
using Exact = std::optional<int64_t>;

constexpr auto kEdges = std::to_array<int64_t>({0, 1, -1, 2, -7, 256, INT32_MAX, INT64_MAX, INT64_MIN, 3037000500});

__int128 floorOf(__int128 a, __int128 b) {
  const __int128 remainder = (a % b + b) % b;
  return (a - remainder) / b;
}

Exact exactly(int32_t op, Exact first, Exact second, Exact third) {
  if (first && op == FERRULE_EXPR_SELECT) return *first != 0 ? second : third;
  if (!first || !second) return std::nullopt;
  const __int128 a = *first;
  const __int128 b = *second;
  if (b == 0 && op >= FERRULE_EXPR_FLOOR_DIVIDE && op <= FERRULE_EXPR_MODULO) return std::nullopt;
  const __int128 divisor = b != 0 ? b : 1;
  const __int128 result = std::array<__int128, 10>{a + b,
                                                   a - b,
                                                   a * b,
                                                   floorOf(a, divisor),
                                                   -floorOf(-a, divisor),
                                                   a - b * floorOf(a, divisor),
                                                   std::min(a, b),
                                                   std::max(a, b),
                                                   a == b,
                                                   a < b}[op - FERRULE_EXPR_ADD];
  return result == static_cast<int64_t>(result) ? Exact(result) : std::nullopt;
}

void checkStored(Bytes bytes) {
  std::vector<Formula> formulas(bytes.size() / sizeof(Formula));
  if (formulas.empty()) return;
  std::memcpy(formulas.data(), bytes.data(), formulas.size() * sizeof(Formula));
  if (!isWellFormed(formulas)) return;
  Evaluator(formulas).update([](const Formula& leaf) { return leaf.value; });
  require(toString(formulas, static_cast<int32_t>(formulas.size() - 1), {}).size() < 10000, "a formula prints short");
}

/// Each four bytes are an operation and its operands, among the expressions so far.
void checkMade(Bytes bytes) {
  ExprPool pool;
  std::vector<std::pair<Expr, Exact>> made;
  for (int32_t i = 0; i < std::ssize(kEdges); ++i) {
    made.emplace_back(Expr(kEdges[i]).in(pool), kEdges[i]);
    made.emplace_back(pool.dimension(0, i), kEdges[i]);
  }
  for (; bytes.size() >= 4; bytes = bytes.subspan(4)) {
    const auto pick = [&](size_t at) {
      return made[made.size() - 1 - std::to_integer<size_t>(bytes[at]) % made.size()];
    };
    const int32_t op = FERRULE_EXPR_ADD + std::to_integer<int>(bytes[0]) % (FERRULE_EXPR_SELECT - FERRULE_EXPR_ADD + 1);
    const auto [a, b, c] = std::array{pick(1), pick(2), pick(3)};
    made.emplace_back(Expr::apply(op, a.first, b.first, c.first), exactly(op, a.second, b.second, c.second));
  }
  require(isWellFormed(pool.formulas()), "a pool's formulas are well formed");
  Evaluator evaluator(pool.formulas());
  evaluator.update([](const Formula& leaf) { return kEdges[leaf.b]; });
  for (const auto& [expr, exact] : made) {
    const auto [value, state] = evaluator[expr.node()->id];
    require(exact == (state == Evaluator::State::kKnown ? Exact(value) : std::nullopt), "a formula's value is exact");
  }
}

}  // namespace

void expressions(Bytes bytes) {
  checkStored(bytes);
  checkMade(bytes);
}

}  // namespace ferrule::fuzz
