#include "common/formulas.hpp"

#include <algorithm>
#include <stdexcept>
#include <string>

namespace ferrule::dense {
namespace {

Expr broadcastAxis(Definition& op, Expr a, Expr b) {
  if (a.node() == b.node() || b.constant() == 1) return a;
  if (a.constant() == 1) return b;
  require(op, equal(a, b) + equal(a, 1) + equal(b, 1), "its inputs' shapes do not broadcast");
  if (a.constant()) return a;
  return b.constant() ? b : select(equal(a, 1), b, a);
}

}  // namespace

void require(bool holds, const char* message) {
  if (!holds) throw std::invalid_argument(message);
}

void require(Definition& op, Expr holds, const char* message) {
  if (holds.constant()) {
    require(holds.constant() != 0, message);
  } else {
    op.require(holds, message);
  }
}

int choiceOf(const char* field, std::string_view word, std::initializer_list<std::string_view> choices) {
  const auto* found = std::ranges::find(choices, word);
  if (found != choices.end()) return static_cast<int>(found - choices.begin());
  std::string message = std::string("its ") + field + " is \"" + std::string(word) + "\", which is none of";
  for (const std::string_view choice : choices) message.append(" ").append(choice);
  throw std::invalid_argument(message);
}

Dims constantsOf(const Definition& op, std::span<const int64_t> values) {
  Dims constants;
  for (const int64_t value : values) constants.push_back(op.constant(value));
  return constants;
}

Dims repeated(const Definition& op, size_t count, int64_t value) {
  Dims values(count, op.constant(value));
  return values;
}

Dims listOrField(Definition& op, const char* name, const Ints& field) {
  const Dims listed = op.list(name, kInt64, true);
  return listed.empty() ? constantsOf(op, field) : listed;
}

Expr productOf(const Definition& op, std::span<const Expr> dims) {
  Expr product = op.constant(1);
  for (const Expr dim : dims) product = product * dim;
  return product;
}

Expr productOf(const Definition& op, const Dims& dims, size_t first, size_t end) {
  return productOf(op, std::span(dims).subspan(first, end - first));
}

int axisOf(int64_t axis, int rank) {
  require(axis >= -rank && axis < rank, "its axis is out of range");
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

Dims axesOf(Definition& op, const Dims& axes, int rank) {
  Dims counted;
  for (const Expr axis : axes) {
    require(op, less(-rank - 1, axis) * less(axis, rank), "one of its axes is out of range");
    counted.push_back(select(less(axis, 0), axis + rank, axis));
  }
  return counted;
}

Dims flagsOf(const Definition& op, const Dims& axes, int rank) {
  return scattered(repeated(op, rank, 0), axes, repeated(op, axes.size(), 1));
}

Dims flagsOf(const Definition& op, int first, int end, int rank) {
  Dims flags = repeated(op, rank, 0);
  std::fill(flags.begin() + first, flags.begin() + end, op.constant(1));
  return flags;
}

void requireDistinct(Definition& op, const Dims& axes) {
  require(axes.size() <= FERRULE_MAX_RANK, "it names an axis twice");
  Expr repeats = op.constant(0);
  for (size_t i = 0; i < axes.size(); ++i) {
    for (size_t j = 0; j < i; ++j) repeats = repeats + equal(axes[i], axes[j]);
  }
  require(op, equal(repeats, 0), "it names an axis twice");
}

Dims scattered(Dims defaults, const Dims& axes, std::span<const Expr> values) {
  for (size_t axis = 0; axis < defaults.size(); ++axis) {
    for (size_t i = 0; i < axes.size(); ++i) defaults[axis] = select(equal(axes[i], axis), values[i], defaults[axis]);
  }
  return defaults;
}

Dims withoutAxes(Definition& op, const Dims& values, const Dims& axes) {
  const Dims isDropped = flagsOf(op, axes, static_cast<int>(values.size()));
  Dims positions;
  Expr kept = op.constant(0);
  for (const Expr flag : isDropped) {
    positions.push_back(select(flag, -1, kept));
    kept = kept + (1 - flag);
  }
  if (kept.constant()) return scattered(repeated(op, *kept.constant(), 0), positions, values);
  require(axes.size() <= values.size(), "it names an axis twice");
  requireDistinct(op, axes);
  return scattered(repeated(op, values.size() - axes.size(), 0), positions, values);
}

Dims withAxes(Definition& op, const Dims& values, const Dims& axes, int64_t filler) {
  const size_t rank = values.size() + axes.size();
  Dims all;
  for (size_t axis = 0; axis < rank; ++axis) all.push_back(op.constant(static_cast<int64_t>(axis)));
  requireDistinct(op, axes);
  return scattered(repeated(op, rank, filler), withoutAxes(op, all, axes), values);
}

Dims broadcast(Definition& op, const Dims& a, const Dims& b) {
  Dims dims = a.size() >= b.size() ? a : b;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back)
    dims[dims.size() - back] = broadcastAxis(op, a[a.size() - back], b[b.size() - back]);
  return dims;
}

}  // namespace ferrule::dense
