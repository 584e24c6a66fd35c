// Each group is filtered with vectors, sorted only as far as it is read, and then taken greedily: a candidate is tested
// against the kept boxes near it, a vector of them at a time, until one suppresses it.
#include "nms_cpu.hpp"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <utility>

#include "common/layout.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nms/nms_cpu.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

#include "common/vectors-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ferrule::ops::HWY_NAMESPACE {
namespace {

/// Writes the indices of the scores in (floor, ceiling], and gives their number. A floor of NaN is below everything.
size_t filter(const float* scores, size_t count, float floor, float ceiling, uint32_t* HWY_RESTRICT indices) {
  const Floats d;
  const hn::RebindToUnsigned<Floats> words;
  constexpr size_t kRun = 64;
  const auto isLow = [&](Vector values) HWY_ATTR { return hn::Le(values, hn::Set(d, floor)); };
  const auto at = [&](size_t i) HWY_ATTR { return hn::LoadU(d, scores + i); };
  size_t found = 0;
  const auto collect = [&](size_t i, Vector values) HWY_ATTR {
    const auto passes = hn::AndNot(isLow(values), hn::Le(values, hn::Set(d, ceiling)));
    found += hn::CompressStore(hn::Iota(words, i), hn::RebindMask(words, passes), words, indices + found);
  };
  if (count < kRun) {
    for (size_t i = 0; i < count; i += kLanes) collect(i, hn::LoadNOr(hn::NaN(d), d, scores + i, count - i));
    return found;
  }
  for (size_t next = 0; next < count; next += kRun) {
    const size_t i = std::min(next, count - kRun);  // The last run overlaps the one before it.
    auto low = isLow(at(i));
    HWY_UNROLL(16)
    for (size_t k = kLanes; k < kRun; k += kLanes) low = hn::And(low, isLow(at(i + k)));
    if (HWY_LIKELY(hn::AllTrue(d, low))) continue;
    uint64_t bits = 0;
    HWY_UNROLL(16)
    for (size_t k = 0; k < kRun; k += kLanes) bits |= hn::BitsFromMask(d, isLow(at(i + k))) << k;
    bits = ~bits & ~uint64_t{0} << (next - i);
    if (hwy::PopCount(bits) > 12 && i == next) {
      HWY_UNROLL(4)
      for (size_t k = 0; k < kRun; k += kLanes) collect(i + k, at(i + k));
      continue;
    }
    // Four at a time whether or not there are so many, because the processor cannot guess their number.
    while (bits != 0) {
      HWY_UNROLL(4)
      for (int k = 0; k < 4; ++k, bits &= bits - 1) {
        const size_t index = i + std::countr_zero(bits) % kRun;
        indices[found] = index;
        found += static_cast<size_t>(bits != 0) & static_cast<size_t>(scores[index] <= ceiling);
      }
    }
  }
  return found;
}

/// The kept boxes, a coordinate to an array. Those past the end are empty, so they suppress nothing.
template <bool HasLabels>
class KeptBoxes {
 public:
  KeptBoxes(float* memory, size_t stride, float threshold)
      : memory_(memory), stride_(stride), threshold_(threshold), index_(memory + 6 * stride, threshold) {}

  size_t size() const { return size_; }

  void add(const Box& box, int rivalry) {
    const Floats d;
    const size_t lane = size_ % hn::Lanes(d);
    const auto isNew = hn::AndNot(hn::FirstN(d, lane), hn::FirstN(d, lane + 1));
    // Whole vectors are stored, because the next test could not load one that was just written in part without a stall.
    const auto put = [&](size_t k, float value) HWY_ATTR {
      float* place = memory_ + k * stride_ + size_ - lane;
      hn::Store(hn::IfThenElse(isNew, hn::Set(d, value), hn::IfThenElseZero(hn::FirstN(d, lane), hn::Load(d, place))),
                d, place);
    };
    put(0, box.left);
    put(1, box.top);
    put(2, box.right);
    put(3, box.bottom);
    put(4, areaOf(box));
    if (HasLabels) put(5, floatFromBits(rivalry));
    if (++size_ > kIndexedFrom) index_.add(box, size_ - 1);
    if (size_ == kIndexedFrom) index_.start(size_, [&](size_t i) { return keptAt(i); });
  }

  bool suppress(const Box& box, int rivalry) const {
    const Floats d;
    const Vector left = hn::Set(d, box.left);
    const Vector top = hn::Set(d, box.top);
    const Vector right = hn::Set(d, box.right);
    const Vector bottom = hn::Set(d, box.bottom);
    const Vector area = hn::Set(d, areaOf(box));
    const auto exceeds = [&](size_t i) HWY_ATTR {
      const auto at = [&](size_t k) HWY_ATTR { return hn::Load(d, memory_ + k * stride_ + i); };
      const Vector width = hn::Sub(hn::Min(right, at(2)), hn::Max(left, at(0)));
      const Vector height = hn::Sub(hn::Min(bottom, at(3)), hn::Max(top, at(1)));
      // With one side clamped, boxes that are apart have an overlap of 0 or less, which exceeds no threshold.
      const Vector overlap = hn::Mul(hn::Max(width, hn::Zero(d)), height);
      const auto isClose = hn::Gt(hn::Div(overlap, hn::Sub(hn::Add(at(4), area), overlap)), hn::Set(d, threshold_));
      if constexpr (!HasLabels) return isClose;
      return hn::And(isClose, hn::RebindMask(d, hn::Eq(hn::BitCast(Ints(), at(5)), hn::Set(Ints(), rivalry))));
    };
    if (size_ >= kIndexedFrom) {
      return index_.anyNear(box, size_, hn::Lanes(d), [&](size_t i) HWY_ATTR { return !hn::AllFalse(d, exceeds(i)); });
    }
    // An early exit would cost more in wrong guesses of the branch than it saves.
    auto any = hn::MaskFalse(d);
    for (size_t i = 0; i < size_; i += hn::Lanes(d)) any = hn::Or(any, exceeds(i));
    return !hn::AllFalse(d, any);
  }

 private:
  /// Below this, testing them all is quicker than asking the index.
  static constexpr size_t kIndexedFrom = 128;

  Box keptAt(size_t i) const {
    return {memory_[i], memory_[stride_ + i], memory_[2 * stride_ + i], memory_[3 * stride_ + i]};
  }

  float* memory_;
  size_t stride_;
  float threshold_;
  BoxIndex index_;
  size_t size_ = 0;
};

/// A score that about `wanted` of the candidates exceed, from a sample of them.
float estimateFloor(const float* scores, const uint32_t* indices, size_t candidates, size_t wanted) {
  std::array<float, 64> sample;
  for (size_t i = 0; i < sample.size(); ++i) sample[i] = scores[indices[i * candidates / sample.size()]];
  const size_t rank = wanted * sample.size() / candidates + 1;
  hwy::VQSort(sample.data(), sample.size(), hwy::SortDescending());
  return sample[rank];
}

/// A few keys are put in place by counting the smaller ones, which is done before the library would have started.
void sortKeys(uint64_t* keys, size_t count) {
  std::array<uint64_t, 16> few;
  if (count > few.size()) return hwy::VQSort(keys, count, hwy::SortAscending());
  for (size_t i = 0; i < count; ++i) {
    size_t place = 0;
    for (size_t other = 0; other < count; ++other) place += static_cast<size_t>(keys[other] < keys[i]);
    few[place] = keys[i];
  }
  std::copy_n(few.begin(), count, keys);
}

/// One worker's part of the workspace.
struct Scratch {
  Scratch(std::byte* memory, const NmsLayout<int64_t>& layout)
      : keys(reinterpret_cast<uint64_t*>(memory)),
        indices(reinterpret_cast<uint32_t*>(keys + layout.candidates)),
        scores(reinterpret_cast<float*>(indices + layout.candidates)),
        kept(scores + layout.candidates),
        keptStride(layout.kept) {}

  uint64_t* keys;
  uint32_t* indices;
  float* scores;
  float* kept;
  size_t keptStride;
};

/// Takes a group's candidates in order. The best often fill the quota, so they come in bands of scores, and the rest
/// are never sorted.
class Bands {
 public:
  Bands(const float* scores, const NmsSettings& settings, const Scratch& scratch)
      : scores_(scores),
        settings_(settings),
        scratch_(scratch),
        ceiling_(std::isnan(settings.floor.value_or(0)) ? NAN : INFINITY),
        wanted_(settings.most + settings.most / 2 + 32) {}

  bool isDone() const { return isDone_; }

  /// The sorted keys of the next band.
  HWY_NOINLINE std::span<const uint64_t> next() {
    uint32_t* indices = scratch_.indices;
    const size_t count = settings_.from.count;
    size_t candidates = filter(scores_, count, settings_.floor.value_or(NAN), ceiling_, indices);
    isDone_ = candidates < 2 * wanted_ + count / 32;  // Another band means reading every score again.
    float floor = NAN;
    if (!isDone_) {
      floor = estimateFloor(scores_, indices, candidates, wanted_);
      if (candidates > count / 8) candidates = filter(scores_, count, floor, ceiling_, indices);
      ceiling_ = floor;
      wanted_ *= 8;
    }
    uint64_t* keys = scratch_.keys;
    size_t size = 0;
    for (const uint32_t index : std::span(indices, candidates)) {
      keys[size] = keyOf(scores_[index], index);
      const bool isBackground =
          settings_.background >= 0 && static_cast<int>(index) % settings_.from.labels == settings_.background;
      size += static_cast<size_t>(!(scores_[index] <= floor) && !isBackground);
    }
    sortKeys(keys, size);
    return {keys, size};
  }

 private:
  const float* scores_;
  const NmsSettings& settings_;
  const Scratch& scratch_;
  float ceiling_;
  size_t wanted_;
  bool isDone_ = false;
};

/// Keys that are sorted already.
struct OneBand {
  bool isDone() const { return keys.empty(); }
  std::span<const uint64_t> next() { return std::exchange(keys, {}); }

  std::span<const uint64_t> keys;
};

/// Writes the indices that one group keeps, and gives their number. The plain case has float32 boxes with one label.
template <bool IsPlain, class Source>
HWY_FLATTEN uint32_t selectFrom(Source& bands, Candidates from, const NmsSettings& settings, const Scratch& scratch,
                                uint32_t* selected) {
  if (IsPlain)
    from = {from.boxes, nullptr, from.image, TYPE_FLOAT32, from.count, 1, from.flags & (NMS_CENTERED | NMS_MAY_FLIP)};
  const auto most = static_cast<size_t>(settings.most);
  KeptBoxes<!IsPlain> kept(scratch.kept, scratch.keptStride, settings.iouThreshold);
  while (!bands.isDone() && kept.size() < most) {
    const std::span<const uint64_t> keys = bands.next();
    // Boxes are read a batch ahead, so that their cache misses overlap.
    std::array<Box, 32> batch;
    for (size_t start = 0; start < keys.size() && kept.size() < most; start += batch.size()) {
      const size_t size = std::min(batch.size(), keys.size() - start);
      for (size_t i = 0; i < size; ++i) batch[i] = candidateAt(&from, static_cast<uint32_t>(keys[start + i]));
      for (size_t i = 0; i < size && kept.size() < most; ++i) {
        const auto index = static_cast<uint32_t>(keys[start + i]);
        if (kept.suppress(batch[i], rivalryOf(&from, index))) continue;
        selected[kept.size()] = index;
        kept.add(batch[i], rivalryOf(&from, index));
      }
    }
  }
  return kept.size();
}

bool isPlain(const Candidates& from) {
  return from.type == TYPE_FLOAT32 && from.labels == 1 && (from.flags & NMS_ANCHORED) == 0;
}

uint32_t selectGroup(FloatPointer scores, const NmsSettings& settings, const NmsLayout<int64_t>& layout, int64_t group,
                     std::byte* memory, uint32_t* selected) {
  const Scratch scratch(memory, layout);
  Candidates from = settings.from;
  from.image = group / settings.groupsPerImage;
  Bands bands(asFloat32(scores + group * from.count, from.count, scratch.scores), settings, scratch);
  return (isPlain(from) ? selectFrom<true, Bands> : selectFrom<false, Bands>)(bands, from, settings, scratch, selected);
}

uint32_t selectSorted(std::span<const uint64_t> keys, const NmsSettings& settings, const NmsLayout<int64_t>& layout,
                      std::byte* memory, uint32_t* selected) {
  OneBand band{keys};
  const auto select = isPlain(settings.from) ? selectFrom<true, OneBand> : selectFrom<false, OneBand>;
  return select(band, settings.from, settings, Scratch(memory, layout), selected);
}

}  // namespace
}  // namespace ferrule::ops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::ops {
namespace {

HWY_EXPORT(selectGroup);
HWY_EXPORT(selectSorted);

/// Fewer scores than this are not worth handing to another thread.
constexpr int64_t kScoresPerTask = 8192;

}  // namespace

uint32_t selectAmong(std::span<const uint64_t> keys, const NmsSettings& settings, const NmsLayout<int64_t>& layout,
                     std::byte* scratch, uint32_t* selected) {
  return HWY_DYNAMIC_DISPATCH(selectSorted)(keys, settings, layout, scratch, selected);
}

NmsSelection::NmsSelection(const plugin::Call& call, const NmsSettings& settings) : most_(settings.most) {
  const int64_t groups = settings.groups;
  const NmsLayout<int64_t> layout(groups, settings.from.count, most_, call.workers());
  results_ = reinterpret_cast<uint32_t*>(call.workspace() + layout.results);

  const int64_t perTask = kScoresPerTask / (settings.from.count + 1) + 1;
  call.parallelFor(ceilDiv(groups, perTask), [&](int64_t task, int worker) {
    std::byte* scratch = call.workspace() + (groups < call.workers() ? task : worker) * layout.perWorker;
    for (int64_t group = task * perTask; group < std::min(groups, (task + 1) * perTask); ++group) {
      uint32_t* result = resultOf(group);
      *result = HWY_DYNAMIC_DISPATCH(selectGroup)(call.input(1), settings, layout, group, scratch, result + 1);
    }
  });
}

}  // namespace ferrule::ops
#endif
