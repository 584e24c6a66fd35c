/// The types of format.fbs, which are also how the builder and the loader hold an engine in memory.
#pragma once

#include <ferrule/expr_pool.hpp>
#include <ferrule/fields.hpp>

#include <vector>

namespace ferrule::format {
struct StoredFormula;
}

// NOLINTBEGIN(readability-identifier-naming): the generated code calls these.
namespace flatbuffers {
inline ferrule::format::StoredFormula Pack(const ferrule::Formula& formula);
inline ferrule::Formula UnPack(const ferrule::format::StoredFormula& stored);
}  // namespace flatbuffers

#include "format_generated.h"

ferrule::format::StoredFormula flatbuffers::Pack(const ferrule::Formula& formula) {
  return {formula.op, formula.a, formula.b, formula.c, formula.value};
}

ferrule::Formula flatbuffers::UnPack(const ferrule::format::StoredFormula& stored) {
  return {stored.op(), stored.a(), stored.b(), stored.c(), stored.value()};
}
// NOLINTEND(readability-identifier-naming)

namespace ferrule::detail {

using Plan = format::PlanT;

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): two numbers.
inline const format::Limits kNoLimits(INT64_MAX, INT64_MAX);

/// The longest list that an operator's formulas can read.
inline constexpr int32_t kLongestList = 1024;

FERRULE_API std::vector<format::FieldT> storeFields(const Fields& fields);
/// Points into `field`. Throws if that is damaged.
FerruleField viewOf(const format::FieldT& field);
Fields restoreFields(const std::vector<format::FieldT>& stored);

}  // namespace ferrule::detail
