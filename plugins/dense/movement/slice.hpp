/// The operators that give parts of a tensor.
#pragma once

#include "common/operator.hpp"

namespace ferrule::dense {

/// Its bounds are fields before opset 10, and inputs from then on.
struct Slice : Dense {
  static constexpr const char* kName = "Slice";
  Ints starts;
  Ints ends;
  Ints axes;

  void fields(FieldList& field) {
    field("starts", starts);
    field("ends", ends);
    field("axes", axes);
  }

  void define(Definition& op) const;
};

/// Its sizes are a field before opset 13, and an input from then on. Without them, it splits evenly.
struct Split : Dense {
  static constexpr const char* kName = "Split";
  static constexpr const char* kVersion = "2";
  int64_t axis = 0;
  Ints split;
  int64_t outputs = 0;

  void fields(FieldList& field) {
    field("axis", axis);
    field("split", split);
    field("num_outputs", outputs);
  }

  void define(Definition& op) const;

 private:
  Dims evenSizes(const Definition& op, Expr whole) const;
};

}  // namespace ferrule::dense
