/// The demo's plugin: it turns a stack of filter responses, one plane for each scale, into a candidate box for each
/// cell.
#include <ferrule/plugin.hpp>

#include "peaks.kernel.h"
#include "peaks_cell.h"

using namespace ferrule::plugin;
using ferrule::Expr;

struct Peaks {
  static constexpr const char* kName = "example::Peaks";
  static constexpr const char* kUris = "cpu:// opencl://* cuda://*";
  static constexpr int kSide = 8;
  float radius = 1;  ///< Of a spot in the first plane.
  float growth = 2;  ///< From each plane to the next.

  void fields(FieldList& field) {
    field("radius", radius);
    field("growth", growth);
  }

  void define(Definition& op) const {
    const Input planes = op.input("responses", kFloat32, {.rank = 4});
    op.require(less(0, planes.dim(1)) * less(planes.dim(1) * planes.dim(2) * planes.dim(3), INT32_MAX),
               "an image needs a plane, and fewer than 2^31 responses");
    const Expr cells = (planes.dim(2) / kSide) * (planes.dim(3) / kSide);
    const Output boxes = op.output("boxes", kFloat32, {planes.dim(0), cells, 4});
    const Output scores = op.output("scores", kFloat32, {planes.dim(0), cells, 1});

    op.native<&Peaks::runOnCpu>();
    op.kernels(kPeaksKernels);
    op.launch("peaks", {.grid = {ceilDiv(planes.dim(0) * cells, 64)}, .block = {64}},
              {planes, boxes, scores, planes.dim(0) * cells, Arg::int32(planes.dim(1)), Arg::int32(planes.dim(2)),
               Arg::int32(planes.dim(3)), kSide, radius, growth});
  }

  void runOnCpu(const Call& call) const {
    const auto dim = [&](int axis) { return static_cast<int>(call.input(0).dim(axis)); };
    const int columns = dim(3) / kSide;
    call.parallelFor(int64_t{dim(0)} * (dim(2) / kSide), [&](int64_t row, int /*worker*/) {
      for (int64_t cell = row * columns; cell < (row + 1) * columns; ++cell) {
        findPeak(call.input(0).data<float>(), call.output(0).data<float>(), call.output(1).data<float>(), cell, dim(1),
                 dim(2), dim(3), kSide, radius, growth);
      }
    });
  }
};

FERRULE_PLUGIN_LIBRARY(Peaks)
