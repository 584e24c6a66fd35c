/// Formulas of shapes and axes. Each folds to the plain answer where the axes are constants.
#pragma once

#include <ferrule/plugin.hpp>

#include <span>
#include <string_view>
#include <vector>

namespace ferrule::dense {

using namespace plugin;
using Dims = std::vector<Expr>;
using Ints = std::vector<int64_t>;

/// Refuses the node unless `holds`.
void require(bool holds, const char* message);
/// Refuses each shape at which `holds` is 0, or the node where that is all of them.
void require(Definition& op, Expr holds, const char* message);

/// The position of `word` among `choices`. Refuses the node if it is none of them.
int choiceOf(const char* field, std::string_view word, std::initializer_list<std::string_view> choices);

Dims constantsOf(const Definition& op, std::span<const int64_t> values);
Dims repeated(const Definition& op, size_t count, int64_t value);
/// Declares an optional list of integers, which earlier opsets have as the attribute `field`.
Dims listOrField(Definition& op, const char* name, const Ints& field);

Expr productOf(const Definition& op, std::span<const Expr> dims);
/// Of the axes from `first` up to `end`.
Expr productOf(const Definition& op, const Dims& dims, size_t first, size_t end);

/// `axis` counted from the front.
int axisOf(int64_t axis, int rank);
Dims axesOf(Definition& op, const Dims& axes, int rank);
/// For each of `rank` axes, 1 if it is among `axes` and otherwise 0.
Dims flagsOf(const Definition& op, const Dims& axes, int rank);
/// 1 for the axes from `first` up to `end`.
Dims flagsOf(const Definition& op, int first, int end, int rank);
/// Requires that `axes` names no axis twice.
void requireDistinct(Definition& op, const Dims& axes);

/// `defaults`, with `values[i]` at `axes[i]`.
Dims scattered(Dims defaults, const Dims& axes, std::span<const Expr> values);
/// `values` without those at `axes`. Only constant axes may repeat, since the rank must not depend on a run.
Dims withoutAxes(Definition& op, const Dims& values, const Dims& axes);
/// `values`, with `filler` inserted so that it stands at each of `axes`.
Dims withAxes(Definition& op, const Dims& values, const Dims& axes, int64_t filler);

/// `values` without the last `count`.
inline Dims leading(const Dims& values, int count) {
  return {values.begin(), values.end() - count};
}

/// As NumPy does it.
Dims broadcast(Definition& op, const Dims& a, const Dims& b);

}  // namespace ferrule::dense
