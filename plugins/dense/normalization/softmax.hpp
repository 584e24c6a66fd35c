/// The operators that scale each row of a dense float32 tensor.
#pragma once

#include "common/operator.hpp"

namespace ferrule::dense {

struct Softmax : Family {
  /// Its code has these bits. Before opset 13 it takes all the axes from `axis` on as one.
  enum { kIsLog = 1, kTakesOneAxis = 2 };
  int64_t axis = 1;

  static std::span<const Variant> variants() {
    static constexpr Variant kVariants[] = {{"Softmax", "1", 0},
                                            {"Softmax", "13", kTakesOneAxis},
                                            {"LogSoftmax", "1", kIsLog},
                                            {"LogSoftmax", "13", kIsLog | kTakesOneAxis}};
    return kVariants;
  }

  void fields(FieldList& field) {
    if ((code & kTakesOneAxis) != 0) axis = -1;
    field("axis", axis);
  }

  void define(Definition& op) const;
};

struct LpNormalization : Dense {
  static constexpr const char* kName = "LpNormalization";
  int64_t axis = -1;
  int64_t power = 2;

  void fields(FieldList& field) {
    field("axis", axis);
    field("p", power);
  }

  void define(Definition& op) const;
};

}  // namespace ferrule::dense
