/// The sizes in a graph, as formulas of its inputs' dimensions.
#pragma once

#include <ferrule/expr_pool.hpp>

#include <array>
#include <cstdint>
#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "format/format.hpp"

namespace ferrule::detail {

/// Two sizes that are the same pointer are equal in every run that succeeds.
using Size = const FerruleExpr*;

/// What may be assumed of a run.
enum class Case : uint8_t {
  kAny,      ///< Nothing.
  kTypical,  ///< The typical shapes that the caller gave.
  kMost,     ///< The largest.
  kLikely,   ///< The typical shapes and every hint. What follows may be wrong.
  kGuessed,  ///< The same, with a usual size for each input's dimension that is still not known.
};

inline constexpr std::array kCases{Case::kAny, Case::kTypical, Case::kMost, Case::kLikely, Case::kGuessed};

/// Makes and owns sizes.
class Sizes {
 public:
  /// What is known of a dimension that follows from no other.
  struct Unknown {
    int64_t least = 0;
    std::optional<int64_t> typical = {};
    std::optional<int64_t> most = {};
    std::optional<int64_t> likely = {};
    std::optional<int64_t> guessed = likely;
  };

  Size constant(int64_t value) { return noted(Expr(value).in(pool_)); }
  Size unknown(const Unknown& known);
  /// `op` is as for `FerruleExprPool::apply`.
  Size apply(int32_t op, Size a, Size b, Size c = nullptr);

  /// Some of a plan's formulas, with `read(leaf)` in place of each leaf. A leaf that it gives null for is unknown.
  std::vector<Size> substitute(const Plan& plan, std::span<const int32_t> formulas,
                               const std::function<Size(const Formula&)>& read);

  std::optional<int64_t> valueOf(Size size, Case assumed = Case::kAny) const;
  /// A lower bound, or INT64_MIN.
  int64_t leastOf(Size size) const { return least_[size->id]; }
  /// Its value, or a name that equal sizes share.
  std::string textOf(Size size) const;

 private:
  Size noted(Size size);
  int64_t boundOf(const Formula& formula) const;
  Size simplified(int32_t op, Size a, Size b, Size c);
  Size plus(Size size, int64_t offset);
  Size times(Size size, int64_t factor);
  std::pair<Size, int64_t> withoutFactor(Size size) const;
  bool isEquality(Size condition, Size a, Size b) const;

  ExprPool pool_;
  int32_t unknowns_ = 0;
  std::vector<Size> sizes_;  ///< By their ids, as are the next two.
  std::vector<int64_t> least_;
  std::array<std::vector<Evaluator::Result>, kCases.size()> values_;
};

}  // namespace ferrule::detail
