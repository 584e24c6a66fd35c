#include "product/linear.hpp"

#include "cpu/convolution.hpp"
#include "cpu/loops.hpp"

namespace ferrule::dense {
namespace {

constexpr const char* kPacked = "packed";

}  // namespace

TacticOptions Linear::tactic(const Definition& op, const Node& node) {
  const int64_t scratch = directScratchFor<int64_t>(node.depth, 1, 1) + kDirectScratch;
  Dims values{op.constant(scratch), node.columnStride};
  appendLoop(op, values, node.rows, {denseStridesOf(op, node.rows), node.strides, node.residualStrides});
  return {.name = kPacked, .workspace = op.workers() * scratch, .values = values};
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

void Linear::run(const Call& call, const Epilogue& epilogue) const {
  const int64_t* next = call.abi().values + 2;
  StridedLoop loop = StridedLoop::read(next);
  if (loop.count() == 0) return;
  loop.simplify();
  // The last two axes are the images and their rows, provided that the residual's rows are all equally far apart.
  const StridedLoop::Axis& images = loop.rows();
  const StridedLoop::Axis& rows = loop.columns();
  const bool takesBoth = images.strides[2] == rows.size * rows.strides[2];
  const int64_t count = takesBoth ? images.size : 1;
  const FilterShape& shape = filters_.shape();
  for (int64_t index = 0; index < loop.count() / count / rows.size; ++index) {
    const StridedLoop::Offsets at = loop.offsetsOf(index, takesBoth ? 2 : 1);
    const auto resultsAt = [&](float* first, int64_t pitch) {
      return Images{first, count, shape.filters, rows.size, 1, rows.size * pitch, 1, pitch, pitch};
    };
    float* input = call.input(0).data<float>() + at[1];
    const Images x{input, count, shape.channels, rows.size, 1, images.strides[1], call.value(1), rows.strides[1], 0};
    const Images y = resultsAt(call.output(0).data<float>() + at[0] * shape.filters, shape.filters);
    const Images residual = epilogue.residual != Epilogue::kNoResidual
                                ? resultsAt(call.input(3).data<float>() + at[2], rows.strides[2])
                                : Images();
    convolveDirectly(call, {x, y, residual, {}, {}, filters_, epilogue, call.value(0)});
  }
}

}  // namespace ferrule::dense
