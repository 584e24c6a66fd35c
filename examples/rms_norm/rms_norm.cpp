#include <ferrule/plugin.hpp>

#include "rms_norm.kernel.h"

using namespace ferrule::plugin;

struct RmsNorm {
  static constexpr const char* kName = "norms::RmsNorm";
  float epsilon = 1e-6F;

  void fields(FieldList& field) { field("epsilon", epsilon); }

  void define(Definition& op) const {
    const Input x = op.input("x", kFloats);
    const Input weight = op.input("weight", x.type(), {.rank = 1});
    op.require(equal(weight.dim(0), x.dim(-1)), "there must be a weight for each element of a row");
    const Output y = op.output("y", x.type(), x.shape());
    op.kernels(kRmsNormKernels);
    op.launch("rmsNorm", {.grid = {x.count() / max(x.dim(-1), 1)}, .block = {128}},
              {x, weight, y, x.type(), x.dim(-1), epsilon});
  }
};

FERRULE_PLUGIN_LIBRARY(RmsNorm)
