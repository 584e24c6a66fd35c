#include "normalization/softmax.hpp"

#include "common/launch.hpp"
#include "cpu/loops.hpp"
#include "softmax.kernel.h"

namespace ferrule::dense {
namespace {

void softmaxOnCpu(const Call& call) {
  softmaxOfRows(call, call.value(0), call.value(1), call.value(2));
}

}  // namespace

void Softmax::define(Definition& op) const {
  const Input x = denseInput(op, "x", kFloat32);
  const int first = axisOf(axis, x.rank());
  const int end = (code & kTakesOneAxis) != 0 ? first + 1 : x.rank();
  const Output y = op.output("y", kFloat32, x.shape(), {.overwrites = {x}});
  const Dims dims = x.shape();
  if ((code & kIsLog) == 0)
    op.native<softmaxOnCpu>({.values = {productOf(op, dims, 0, first), productOf(op, dims, first, end),
                                        productOf(op, dims, end, dims.size())}});
  op.kernels(kSoftmaxKernels);
  Launch(op, (code & kIsLog) != 0 ? "logSoftmax" : "softmax").pass(x, y).denseRows(x.shape(), first, end).declare();
}

void LpNormalization::define(Definition& op) const {
  require(power == 1 || power == 2, "its p must be 1 or 2");
  const Input x = denseInput(op, "x", kFloat32);
  const int along = axisOf(axis, x.rank());
  const Output y = op.output("y", kFloat32, x.shape(), {.overwrites = {x}});
  op.kernels(kSoftmaxKernels);
  Launch(op, "divideByNorm").pass(x, y, power).denseRows(x.shape(), along, along + 1).declare();
}

}  // namespace ferrule::dense
