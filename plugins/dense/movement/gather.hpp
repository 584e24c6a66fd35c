/// The operators that read or write at given indices. One that is out of range is a fault.
#pragma once

#include <string>

#include "common/operator.hpp"

namespace ferrule::dense {

struct Gather : Dense {
  static constexpr const char* kName = "Gather";
  int64_t axis = 0;

  void fields(FieldList& field) { field("axis", axis); }
  void define(Definition& op) const;
};

/// A gather, or the scatter that writes where that reads. A scatter does not combine updates, and where several have
/// one place, only the CPU's tactic is sure to leave the last.
struct GatherOrScatter : Family {
  enum { kScatters = 1, kByTuples = 2 };
  int64_t axis = 0;
  int64_t batchAxes = 0;
  /// The last size of GatherND's indices, which the builder gives, since the rank of the result follows from it.
  int64_t tupleLength = 1;
  std::string reduction = "none";

  static std::span<const Variant> variants() {
    static constexpr Variant kVariants[] = {{"GatherElements", "11", 0},
                                            {"ScatterElements", "11", kScatters},
                                            {"GatherND", "11", kByTuples},
                                            {"ScatterND", "11", kByTuples | kScatters}};
    return kVariants;
  }

  void fields(FieldList& field) {
    if ((code & kByTuples) == 0) field("axis", axis);
    if (code == kByTuples) field("batch_dims", batchAxes);
    if (code == kByTuples) field("tuple_length", tupleLength);
    if ((code & kScatters) != 0) field("reduction", reduction);
  }

  void define(Definition& op) const;
};

}  // namespace ferrule::dense
