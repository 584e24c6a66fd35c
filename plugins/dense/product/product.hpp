/// The products of matrices. They read their operands with any strides, so a transposed one is not copied.
#pragma once

#include "common/epilogue_fields.hpp"
#include "common/operator.hpp"
#include "product/linear.hpp"

namespace ferrule::dense {

struct Gemm : Dense {
  static constexpr const char* kName = "Gemm";
  static constexpr const char* kVersion = "7";
  float alpha = 1;
  float beta = 1;
  int64_t transA = 0;
  int64_t transB = 0;
  Linear linear;

  void fields(FieldList& field) {
    field("alpha", alpha);
    field("beta", beta);
    field("transA", transA);
    field("transB", transB);
  }

  void prepare(const Preparation& preparation) { linear.prepare(preparation, transB != 0, true); }
  void restore(size_t /*input*/, void* bytes) const { linear.restore(bytes); }
  void define(Definition& op) const;
  void runOnCpu(const Call& call) const { linear.run(call); }
};

/// The builder makes this of a product with constant weights and the nodes after it, for the CPU. Its first input has
/// any rank. A fourth is a residual, whose rows broadcast with those.
struct FusedGemm : Dense {
  static constexpr const char* kName = "FusedGemm";
  int64_t transB = 0;
  EpilogueFields fused;
  Linear linear;

  void fields(FieldList& field) {
    field("transB", transB);
    fused.fields(field);
  }

  void setUp(const FerruleHost& /*host*/) { fused.setUp(); }
  void prepare(const Preparation& preparation) { linear.prepare(preparation, transB != 0, true); }
  void restore(size_t /*input*/, void* bytes) const { linear.restore(bytes); }
  void define(Definition& op) const;
  void runOnCpu(const Call& call) const { linear.run(call, fused.epilogue); }
};

/// As NumPy's matmul.
struct MatMul : Dense {
  static constexpr const char* kName = "MatMul";
  Linear linear;

  void prepare(const Preparation& preparation) { linear.prepare(preparation, false, false); }
  void restore(size_t /*input*/, void* bytes) const { linear.restore(bytes); }
  void define(Definition& op) const;
  void runOnCpu(const Call& call) const { linear.run(call); }
};

}  // namespace ferrule::dense
