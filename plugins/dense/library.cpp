/// ONNX's dense operators: see docs/dense-operators.md.
#include "attention/attention.hpp"
#include "elementwise/cast.hpp"
#include "elementwise/chain.hpp"
#include "elementwise/elementwise.hpp"
#include "movement/concat.hpp"
#include "movement/gather.hpp"
#include "movement/generate.hpp"
#include "movement/pad.hpp"
#include "movement/rearrange.hpp"
#include "movement/reshape.hpp"
#include "movement/slice.hpp"
#include "normalization/normalization.hpp"
#include "normalization/softmax.hpp"
#include "product/product.hpp"
#include "reduction/ordering.hpp"
#include "reduction/reduce.hpp"
#include "window/conv.hpp"
#include "window/conv_chain.hpp"
#include "window/pool.hpp"
#include "window/resize.hpp"

namespace ferrule::dense {
namespace {

template <class Op>
std::span<const FerruleCreator> creatorsFor() {
  if constexpr (std::is_base_of_v<Family, Op>) {
    static const FamilyTables<Op> tables;
    return tables.creators();
  } else {
    return creatorsOf<Op>();
  }
}

template <class... Ops>
std::vector<const FerruleCreator*> listCreators() {
  std::vector<const FerruleCreator*> all;
  for (const std::span<const FerruleCreator> each : {creatorsFor<Ops>()...}) {
    for (const FerruleCreator& creator : each) all.push_back(&creator);
  }
  return all;
}

}  // namespace
}  // namespace ferrule::dense

extern "C" const FerruleLibrary* ferrulePluginLibrary() try {
  using namespace ferrule::dense;
  static const auto creators =
      listCreators<ArgReduce, Attention, BatchNormalization, Cast, Chain, Concat, ConstantOfShape, Conv, ConvChain,
                   ConvTranspose, CumSum, Dropout, Elementwise, Expand, Flatten, FusedGemm, Gather, GatherOrScatter,
                   Gemm, GlobalPool, GroupNormalization, Identity, LayerNormalization, LpNormalization, Lrn, MatMul,
                   MoveBlocks, Pad, Pool, Range, Reduce, Reshape, Resize, Shape, Size, Slice, Softmax, Split, Squeeze,
                   Tile, TopK, Transpose>();
  static const FerruleLibrary library{FERRULE_ABI_VERSION, creators.data(), creators.size(), nullptr};
  return &library;
} catch (...) {
  return nullptr;
}
