/// The operators that make one number of each row. Their code is a ReduceCode.
#pragma once

#include "common/operator.hpp"
#include "reduction/reduce_codes.h"

namespace ferrule::dense {

/// Its axes are a field in the earlier opsets, and an input in the later ones.
struct Reduce : Family {
  Ints axes;
  int64_t keepsAxes = 1;
  int64_t emptyIsNone = 0;

  static std::span<const Variant> variants() {
    static constexpr Variant kVariants[] = {
        {"ReduceSum", "1", kReduceSum},       {"ReduceMean", "1", kReduceMean},
        {"ReduceMax", "1", kReduceMax},       {"ReduceMin", "1", kReduceMin},
        {"ReduceProd", "1", kReduceProd},     {"ReduceL1", "1", kReduceL1},
        {"ReduceL2", "1", kReduceL2},         {"ReduceSumSquare", "1", kReduceSumSquare},
        {"ReduceLogSum", "1", kReduceLogSum}, {"ReduceLogSumExp", "1", kReduceLogSumExp}};
    return kVariants;
  }

  void fields(FieldList& field) {
    field("axes", axes);
    field("keepdims", keepsAxes);
    field("noop_with_empty_axes", emptyIsNone);
  }

  void define(Definition& op) const;
};

struct GlobalPool : Family {
  int64_t power = 2;

  static std::span<const Variant> variants() {
    static constexpr Variant kVariants[] = {
        {"GlobalAveragePool", "1", kReduceMean}, {"GlobalMaxPool", "1", kReduceMax}, {"GlobalLpPool", "2", kReduceLp}};
    return kVariants;
  }

  void fields(FieldList& field) {
    if (code == kReduceLp) field("p", power);
  }

  void define(Definition& op) const;
};

}  // namespace ferrule::dense
