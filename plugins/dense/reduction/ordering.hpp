/// The operators for which the order along one axis matters. They take a dense input.
#pragma once

#include "common/operator.hpp"

namespace ferrule::dense {

struct ArgReduce : Family {
  enum { kOfSmallest, kOfLargest };
  int64_t axis = 0;
  int64_t keepsAxis = 1;
  int64_t takesLast = 0;

  static std::span<const Variant> variants() {
    static constexpr Variant kVariants[] = {{"ArgMin", "1", kOfSmallest}, {"ArgMax", "1", kOfLargest}};
    return kVariants;
  }

  void fields(FieldList& field) {
    field("axis", axis);
    field("keepdims", keepsAxis);
    field("select_last_index", takesLast);
  }

  void define(Definition& op) const;
};

/// Its k is a field before opset 10, and an input from then on. It always sorts.
struct TopK : Dense {
  static constexpr const char* kName = "TopK";
  int64_t axis = -1;
  int64_t k = -1;
  int64_t takesLargest = 1;
  int64_t sorts = 1;

  void fields(FieldList& field) {
    field("axis", axis);
    field("k", k);
    field("largest", takesLargest);
    field("sorted", sorts);
  }

  void define(Definition& op) const;
};

struct CumSum : Dense {
  static constexpr const char* kName = "CumSum";
  static constexpr const char* kVersion = "11";
  int64_t isExclusive = 0;
  int64_t isReversed = 0;

  void fields(FieldList& field) {
    field("exclusive", isExclusive);
    field("reverse", isReversed);
  }

  void define(Definition& op) const;
};

}  // namespace ferrule::dense
