// How filters are cut into panels, and their weights fetched. Highway includes this once for each target.
#if defined(FERRULE_DENSE_PANELS_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRULE_DENSE_PANELS_INL_H_
#undef FERRULE_DENSE_PANELS_INL_H_
#else
#define FERRULE_DENSE_PANELS_INL_H_
#endif

#include <hwy/highway.h>

#include <stdexcept>

#include "cpu/convolution.hpp"
#include "cpu/product-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::dense::HWY_NAMESPACE {

/// The widest spread that the kernels are compiled for. Narrower vectors gain nothing from one.
inline constexpr int kMostSpread = kLanes == kBlock ? 2 : 1;

/// Some filters that are multiplied together.
struct Panel {
  int64_t results() const { return ceilDiv(filters, kLanes); }
  int64_t lastLanes() const { return filters - (results() - 1) * kLanes; }

  int64_t first;
  int64_t filters;
  int64_t vectors;  ///< Of weights, in each step.
};

/// Cuts filters into panels. None starts in the middle of a cache line, unless a line holds several.
class Panels {
 public:
  /// Only where a vector is a whole block may `mostVectors` be another number.
  explicit Panels(const PackedFilters& packed, int64_t mostVectors = kPanelVectors)
      : filters_(packed.shape().filters),
        inVector_(kLanes / packed.spread()),
        vectors_(ceilDiv(filters_, inVector_)),
        count_(ceilDiv(vectors_, mostVectors)) {
    if (packed.spread() > kMostSpread) throw std::logic_error("the weights were packed for another instruction set");
  }

  int64_t count() const { return count_; }

  /// Makes as many panels for each of up to `workers`, where the vectors allow it, and gives how many get some.
  int64_t shareAmong(int64_t workers) {
    if (kBlockVectors == 1) count_ = std::min(ceilDiv(count_, workers) * workers, vectors_);
    return std::min(count_, workers);
  }

  Panel operator[](int64_t index) const {
    const Share vectors = kBlockVectors == 1
                              ? Share(vectors_, count_, index)
                              : Share(index * kPanelVectors, std::min((index + 1) * kPanelVectors, vectors_));
    const int64_t first = vectors.first * inVector_;
    return {first, std::min(vectors.end * inVector_, filters_) - first, vectors.size()};
  }

 private:
  int64_t filters_;
  int64_t inVector_;
  int64_t vectors_;
  int64_t count_;
};

inline PanelWeights weightsOf(const PackedFilters& filters, int64_t group, const Panel& panel, int64_t step) {
  return {filters.filter(group, panel.first) + step * kBlock, kBlockVectors == 1 ? filters.blockStride() : kLanes};
}

/// Memory that a kernel fetches while it works, a step for each input: the weights that come next, which would
/// otherwise arrive while the arithmetic waits.
struct Lookahead {
  const char* next = nullptr;
  int64_t step = 0;
};

/// Shares the fetching of `weights` for `depth` inputs among the `tiles` tiles that run before they are needed.
class LookaheadPlan {
 public:
  LookaheadPlan(PanelWeights weights, int64_t vectors, int64_t depth, int64_t tiles)
      : weights_(weights), streams_(ceilDiv(vectors, kBlockVectors)), depth_(depth) {
    while (step_ > 1 && streams_ * 2 * (kLine / step_) <= tiles) step_ /= 2;
  }

  Lookahead next() {
    if (stream_ == streams_) return {reinterpret_cast<const char*>(weights_.first), 0};
    const Lookahead result{
        reinterpret_cast<const char*>(weights_.first + stream_ * weights_.vectorStride) + done_ * depth_, step_};
    done_ += step_;
    if (done_ == kLine) {
      done_ = 0;
      ++stream_;
    }
    return result;
  }

 private:
  static constexpr int64_t kLine = kBlock * sizeof(float);

  PanelWeights weights_;
  int64_t streams_;
  int64_t depth_;
  int64_t step_ = kLine;
  int64_t stream_ = 0;
  int64_t done_ = 0;
};

/// The narrow kernels have no load to spare for it.
template <int Rows, int Vectors>
HWY_INLINE void fetchAhead(Lookahead& ahead) {
  if constexpr (Rows * Vectors >= kRegisters / 2 && Vectors > 1) {
    __builtin_prefetch(ahead.next, 0, 2);
    ahead.next += ahead.step;
  }
}

/// The vectors of results that a row's sums give.
constexpr int resultsOf(int vectors, int spread) {
  return (vectors + spread - 1) / spread;
}

template <int Vectors, int Spread>
HWY_INLINE Vector resultOf(const Vector* rowOfSums, int index) {
  if constexpr (Spread == 1) return rowOfSums[index];
  const Vector low = rowOfSums[2 * index];
  const Vector high = rowOfSums[std::min(2 * index + 1, Vectors - 1)];
  return hn::Add(hn::ConcatEven(Floats(), high, low), hn::ConcatOdd(Floats(), high, low));
}

}  // namespace ferrule::dense::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
