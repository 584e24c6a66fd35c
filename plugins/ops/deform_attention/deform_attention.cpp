#include "deform_attention.hpp"

#include "deform_attention.kernel.h"
#include "deform_attention_common.h"
#include "deform_attention_cpu.hpp"

namespace ferrule::ops {

using namespace plugin;

void DeformAttentionBase::defineAttention(Definition& op, bool joinsHeads) {
  const Input value = op.input("value", kFloats, {.rank = 4});
  const Input sizes = op.input("spatial_shapes", {kInt32, kInt64}, {.rank = 2});
  const Input starts = op.input("level_start_index", {kInt32, kInt64}, {.rank = 1});
  const Input locations = op.input("sampling_locations", kFloats, {.rank = 6});
  const Input weights = op.input("attention_weights", kFloats, {.rank = 5});
  const Expr images = value.dim(0);
  const Expr heads = value.dim(2);
  const Expr depth = value.dim(3);
  const Expr levels = sizes.dim(0);
  const Expr queries = locations.dim(1);
  const Expr points = locations.dim(4);

  op.require(equal(sizes.dim(1), 2) * equal(starts.dim(0), levels),
             "spatial_shapes must be [L, 2] and level_start_index [L]");
  op.require(equal(locations.dim(0), images) * equal(locations.dim(2), heads) * equal(locations.dim(3), levels) *
                 equal(locations.dim(5), 2),
             "for a value of [N, S, M, D] and L levels, sampling_locations must be [N, Q, M, L, P, 2]");
  Expr isMatched = op.constant(1);
  for (int axis = 0; axis < 5; ++axis) isMatched = isMatched * equal(weights.dim(axis), locations.dim(axis));
  op.require(isMatched, "attention_weights must have the shape of sampling_locations, without its last axis");
  op.require(less(max(max(value.dim(1), max(queries, 1) * heads * depth), levels * points), 1 << 30),
             "an image must have fewer than 2^30 pixels and results, and a head as few points");
  const Output y = joinsHeads ? op.output("output", value.type(), {images, queries, heads * depth})
                              : op.output("output", value.type(), {images, queries, heads, depth});
  op.fault("level {} does not fit in value: see spatial_shapes and level_start_index");

  const AttentionLayout<Expr> layout(value.dim(1), queries, levels * points, depth, sizeOf(value.type()), op.workers());
  op.native<&DeformAttentionBase::runOnCpu>({.workspace = layout.bytes});

  // Even with nothing to compute, one block checks the levels.
  const Expr blocksPerImage = max(ceilDiv(queries * heads * ceilDiv(depth, 4), ATTENTION_BLOCK), 1);
  op.kernels(kDeformAttentionKernels);
  op.launch("deformAttention", {.grid = {max(images * blocksPerImage, 1)}, .block = {ATTENTION_BLOCK}},
            {value,
             sizes,
             starts,
             locations,
             weights,
             y,
             Arg::report(),
             value.type(),
             sizes.type(),
             starts.type(),
             locations.type(),
             weights.type(),
             Arg::int32(images),
             Arg::int32(value.dim(1)),
             Arg::int32(queries),
             Arg::int32(heads),
             Arg::int32(depth),
             Arg::int32(levels),
             Arg::int32(points),
             Arg::int32(blocksPerImage)});
}

void DeformAttentionBase::runOnCpu(const Call& call) const {
  deformAttentionOnCpu(call);
}

}  // namespace ferrule::ops
