#include <ferrule/plugin.hpp>

#include "scale.kernel.h"

using namespace ferrule::plugin;

struct Scale {
  static constexpr const char* kName = "example::Scale";
  float factor = 1;

  void fields(FieldList& field) { field("factor", factor); }

  void define(Definition& op) const {
    const Input x = op.input("x", kFloat32);
    const Output y = op.output("y", kFloat32, x.shape());
    op.native<&Scale::runOnCpu>();
    op.kernels(kScaleKernels);
    op.launch("scale", {.grid = {ceilDiv(x.count(), 256)}, .block = {256}}, {x, y, factor, x.count()});
  }

  void runOnCpu(const Call& call) const {
    const auto* x = call.input(0).data<float>();
    auto* y = call.output(0).data<float>();
    for (int64_t i = 0, count = call.input(0).count(); i < count; ++i) y[i] = x[i] * factor;
  }
};

FERRULE_PLUGIN_LIBRARY(Scale)
