#pragma once

#include <string>

#include "common/operator.hpp"
#include "cpu/loops.hpp"

namespace ferrule::dense {

/// Several elementwise operators on float32 in one pass, which the builder makes for the CPU.
struct Chain : Dense {
  static constexpr const char* kName = "ElementwiseChain";
  std::string types;  ///< ONNX's name for each step, with spaces between them.
  /// Two for each step: the positions of its operands, among the inputs and then the earlier steps' results.
  Ints operands;
  std::vector<float> coefficients;  ///< Two for each step: its alpha and beta, or a Clip's bounds.
  /// The inputs at these positions are images whose pixels are repeated `factor` times along both axes.
  Ints upsampled;
  int64_t factor = 1;

  void fields(FieldList& field) {
    field.required("types", types);
    field.required("operands", operands);
    field.required("coefficients", coefficients);
    field("upsampled", upsampled);
    field("factor", factor);
  }

  void setUp(const FerruleHost& host);
  void define(Definition& op) const;

 private:
  void runOnCpu(const Call& call) const { runChain(call, static_cast<int>(call.value(0)), steps_, upsampling_); }

  std::vector<ChainStep> steps_;
  Upsampling upsampling_;
};

}  // namespace ferrule::dense
