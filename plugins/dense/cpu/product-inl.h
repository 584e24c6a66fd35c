// The product of some rows with a panel of filters, whose sums stay in registers. Every convolution but the depthwise
// one comes down to it, the deformable one too. Highway includes this once for each target.
#if defined(FERRULE_DENSE_PRODUCT_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRULE_DENSE_PRODUCT_INL_H_
#undef FERRULE_DENSE_PRODUCT_INL_H_
#else
#define FERRULE_DENSE_PRODUCT_INL_H_
#endif

#include <hwy/highway.h>

#include <cstring>

#include "cpu/filters.hpp"
#include "cpu/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::dense::HWY_NAMESPACE {

/// The vectors of filters in a whole panel.
inline constexpr int kPanelVectors = kRegisters == 32 ? 4 : 2;
inline constexpr int64_t kBlockVectors = kBlock / kLanes;

/// As many rows as leave their sums, a panel's weights and one input in registers.
constexpr int rowsFor(int vectors) {
  const int fitting = (kRegisters - vectors - 1) / vectors;
  // Without a fused multiply-add, a product needs a register too.
  return std::min(HWY_NATIVE_FMA ? fitting : fitting - 1, 12);
}

/// Where a panel's weights for some steps are.
struct PanelWeights {
  const float* first = nullptr;
  int64_t vectorStride = 0;
};

/// `Spread` neighbouring inputs, again and again.
template <int Spread>
HWY_INLINE Vector repeated(const float* inputs) {
  if constexpr (Spread == 1) return splat(*inputs);
  uint64_t pair = 0;
  std::memcpy(&pair, inputs, sizeof pair);
  return hn::BitCast(Floats(), hn::Set(hn::Repartition<uint64_t, Floats>(), pair));
}

/// Adds the inputs of each row, which are at `inputOf(row)`, times their weights, and moves those on.
template <int Rows, int Vectors, int Spread, class InputOf>
HWY_INLINE void multiplyStep(Vector (&sums)[Rows * Vectors], PanelWeights& weights, const InputOf& inputOf) {
  Vector panel[Vectors];
  FERRULE_EACH (v, Vectors) panel[v] = load(weights.first + v * (kBlockVectors == 1 ? weights.vectorStride : kLanes));
  weights.first += kBlock;
  FERRULE_EACH (i, Rows) {
    const Vector input = repeated<Spread>(inputOf(i));
    FERRULE_EACH (v, Vectors) sums[i * Vectors + v] = hn::MulAdd(input, panel[v], sums[i * Vectors + v]);
  }
}

}  // namespace ferrule::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
