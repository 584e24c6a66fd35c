// Operators that do next to nothing, so that their time is Ferrule's own.
#include <ferrule/plugin.hpp>

#include <algorithm>

#include "tiny.kernel.h"

using namespace ferrule::plugin;

struct AddFirst {
  static constexpr const char* kName = "bench::AddFirst";

  void define(Definition& op) const {
    const Input a = op.input("a", kFloat32, {.rank = 1});
    const Input b = op.input("b", kFloat32, {.rank = 1});
    op.require(less(0, min(a.dim(0), b.dim(0))), "the inputs must not be empty");
    const Output c = op.output("c", kFloat32, {1});
    op.native<&AddFirst::run>();
    op.kernels(kTinyKernels);
    op.launch("addFirst", op.launchParams(), {a, b, c});
  }

  void run(const Call& call) const {
    *call.output(0).data<float>() = *call.input(0).data<float>() + *call.input(1).data<float>();
  }
};

/// Its field is in its formulas, so nodes with different fields share nothing in an engine.
struct Head {
  static constexpr const char* kName = "bench::Head";
  int64_t count = 0;

  void fields(FieldList& field) { field.required("count", count); }

  void define(Definition& op) const {
    op.output("y", kFloat32, {min(op.input("x", kFloat32, {.rank = 1}).dim(0), count)});
    op.native<&Head::run>();
  }

  void run(const Call& call) const {
    std::copy_n(call.input(0).data<float>(), call.output(0).dim(0), call.output(0).data<float>());
  }
};

FERRULE_PLUGIN_LIBRARY(AddFirst, Head)
