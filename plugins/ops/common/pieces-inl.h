// Fills a vector with pieces from scattered places. Loads that broadcast, and blends, are quicker at it than gather
// instructions, and leave the shuffle units free. Highway includes this once for each target.
#if defined(FERRULE_PIECES_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRULE_PIECES_INL_H_
#undef FERRULE_PIECES_INL_H_
#else
#define FERRULE_PIECES_INL_H_
#endif

#include <hwy/highway.h>

#include <cstddef>

HWY_BEFORE_NAMESPACE();
namespace ferrule::ops::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Pieces of `Lanes` elements, from `row + starts[0]`, `row + starts[Step]` and so on. A piece has 2 to 16 bytes.
template <int Lanes, int Step, class D, class Start, int Count = HWY_MAX_LANES_D(D) / Lanes>
HWY_INLINE hn::Vec<D> loadPieces(D d, const hn::TFromD<D>* row, const Start* starts) {
  constexpr size_t kBytes = Lanes * sizeof(*row) * (Count == 1 ? 1 : Count / 2);
  using Lane = hwy::If<kBytes == 2, uint16_t, hwy::If<kBytes == 4, float, double>>;
  const hn::Repartition<Lane, D> pieces;
  if constexpr (Count == 1 && kBytes == 16) {
    return hn::LoadDup128(d, row + *starts);
  } else if constexpr (Count == 1) {
    Lane piece;
    hwy::CopyBytes<sizeof piece>(row + *starts, &piece);
    return hn::BitCast(d, hn::Set(pieces, piece));
  } else {
    const auto low = loadPieces<Lanes, Step, D, Start, Count / 2>(d, row, starts);
    const auto high = loadPieces<Lanes, Step, D, Start, Count / 2>(d, row, starts + Step * Count / 2);
    if constexpr (kBytes == 32) {
      return hn::ConcatUpperLower(d, high, low);
    } else if constexpr (kBytes == 16) {
      return hn::OddEvenBlocks(high, low);
    } else {
      return hn::BitCast(d, hn::OddEven(hn::BitCast(pieces, high), hn::BitCast(pieces, low)));
    }
  }
}

/// The same pointer, but the compiler no longer knows how it was made. So it leaves adding a start to the load, and
/// does not spend a register on each sum.
template <class T>
HWY_INLINE const T* opaque(const T* pointer) {
  asm("" : "+r"(pointer));
  return pointer;
}

}  // namespace ferrule::ops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
