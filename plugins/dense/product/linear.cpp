#include "product/linear.hpp"

#include "cpu/convolution.hpp"

namespace ferrule::dense {
namespace {

constexpr const char* kPacked = "packed";

}  // namespace

TacticOptions Linear::tactic(const Definition& op, Expr stacks, Expr stackStride, Expr rows, Expr rowStride,
                             Expr columnStride, int64_t depth) {
  const int64_t scratch = directScratchFor<int64_t>(depth, 1, 1) + kDirectScratch;
  return {.name = kPacked,
          .workspace = op.workers() * scratch,
          .values = {stacks, stackStride, rows, rowStride, columnStride, scratch}};
}

void Linear::prepare(const Preparation& preparation, bool isTransposed, bool hasBias) {
  if (preparation.tactic() != kPacked) return;
  const TensorView b = preparation.constant(1);
  const int64_t filters = b.dim(isTransposed ? 0 : 1);
  const int64_t depth = b.dim(isTransposed ? 1 : 0);
  const float* bias = hasBias && preparation.constant(2) ? preparation.constant(2).data<float>() : nullptr;
  filters_ = packForDirect({1, filters, depth, 1, isTransposed ? depth : 1, isTransposed ? 1 : filters},
                           b.data<float>(), bias);
  preparation.release(1);
}

void Linear::run(const Call& call) const {
  const FilterShape& shape = filters_.shape();
  const int64_t stacks = call.value(0);
  const int64_t rows = call.value(2);
  const Images x{
      call.input(0).data<float>(), stacks, shape.channels, rows, 1, call.value(1), call.value(4), call.value(3), 0};
  const Images y{call.output(0).data<float>(), stacks, shape.filters, rows,         1,
                 rows * shape.filters,         1,      shape.filters, shape.filters};
  const Epilogue none;
  convolveDirectly(call, {x, y, {}, {}, {}, filters_, none, call.value(5)});
}

}  // namespace ferrule::dense
