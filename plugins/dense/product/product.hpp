/// The products of matrices. They read their operands with any strides, so a transposed one is not copied.
#pragma once

#include "common/operator.hpp"

namespace ferrule::dense {

struct Gemm : Dense {
  static constexpr const char* kName = "Gemm";
  static constexpr const char* kVersion = "7";
  float alpha = 1;
  float beta = 1;
  int64_t transA = 0;
  int64_t transB = 0;

  void fields(FieldList& field) {
    field("alpha", alpha);
    field("beta", beta);
    field("transA", transA);
    field("transB", transB);
  }

  void define(Definition& op) const;
};

/// As NumPy's matmul.
struct MatMul : Dense {
  static constexpr const char* kName = "MatMul";
  void define(Definition& op) const;
};

}  // namespace ferrule::dense
