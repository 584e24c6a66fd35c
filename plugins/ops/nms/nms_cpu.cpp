// Each group is filtered with vectors, sorted only as far as it is read, and then taken greedily. At first a candidate
// is tested against the kept boxes near it. Once those are many, the rest go into a tree, where each kept box strikes
// out its own.
#include "nms_cpu.hpp"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <bit>
#include <cmath>
#include <utility>

#include "box_index.hpp"
#include "common/layout.hpp"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nms/nms_cpu.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

#include "nms/box_tree-inl.h"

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

/// The first kept boxes. Those past the end are empty, so they suppress nothing.
template <bool HasLabels>
class KeptBoxes {
 public:
  static constexpr size_t kMost = BoxIndex::kMostBoxes;
  /// Below this, testing them all is quicker than asking the index.
  static constexpr size_t kIndexedFrom = 128;

  // NOLINTNEXTLINE(*-member-init): a block is filled as its boxes come.
  explicit KeptBoxes(float threshold) : threshold_(threshold), index_(threshold) {}

  void add(const Box& box, int rivalry) {
    const Floats d;
    const size_t lane = size_ % kLanes;
    const auto isNew = hn::AndNot(hn::FirstN(d, lane), hn::FirstN(d, lane + 1));
    BoxBlock& block = blocks_[size_ / BoxBlock::kWidth];
    // Whole vectors are stored, because the next test could not load one that was just written in part without a stall.
    const auto put = [&](BoxBlock::Lanes& lanes, float value) HWY_ATTR {
      float* place = &lanes[size_ % BoxBlock::kWidth - lane];
      hn::Store(hn::IfThenElse(isNew, hn::Set(d, value), hn::IfThenElseZero(hn::FirstN(d, lane), hn::Load(d, place))),
                d, place);
    };
    put(block.left, box.left);
    put(block.top, box.top);
    put(block.right, box.right);
    put(block.bottom, box.bottom);
    put(block.area, areaOf(box));
    if (HasLabels) put(block.more, floatFromBits(rivalry));
    if (++size_ > kIndexedFrom) index_.add(box, size_ - 1);
    if (size_ == kIndexedFrom) index_.start(size_, [&](size_t i) { return keptAt(i); });
  }

  bool suppress(const Box& box, int rivalry) const {
    const BoxTest test(box, rivalry, threshold_);
    const auto exceeds = [&](size_t i) HWY_ATTR {
      return test.rivalsIn<HasLabels>(blocks_[i / BoxBlock::kWidth], i % BoxBlock::kWidth);
    };
    if (size_ >= kIndexedFrom)
      return index_.anyNear(box, size_, kLanes, [&](size_t i) HWY_ATTR { return !hn::AllFalse(Floats(), exceeds(i)); });
    // An early exit would cost more in wrong guesses of the branch than it saves.
    auto any = hn::MaskFalse(Floats());
    for (size_t i = 0; i < size_; i += kLanes) any = hn::Or(any, exceeds(i));
    return !hn::AllFalse(Floats(), any);
  }

 private:
  Box keptAt(size_t i) const {
    const BoxBlock& block = blocks_[i / BoxBlock::kWidth];
    const size_t lane = i % BoxBlock::kWidth;
    return {block.left[lane], block.top[lane], block.right[lane], block.bottom[lane]};
  }

  std::array<BoxBlock, kMost / BoxBlock::kWidth> blocks_;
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
        scores(reinterpret_cast<float*>(indices + layout.candidates)) {}

  uint64_t* keys;
  uint32_t* indices;
  float* scores;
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

/// What a Selector writes.
struct Room {
  uint32_t* selected;
  std::byte* tree;
  int64_t treeBoxes;
};

/// Takes one group's candidates, in their order. The plain case has float32 boxes with one label.
template <bool IsPlain>
class Selector {
 public:
  Selector(const Candidates& from, const NmsSettings& settings, const Room& room)
      : from_(from), threshold_(settings.iouThreshold), most_(settings.most), room_(room), first_(threshold_) {}

  template <class Source>
  HWY_FLATTEN uint32_t takeAll(Source& bands) {
    while (!bands.isDone() && kept_ < most_) {
      std::span<const uint64_t> keys = bands.next();
      if (!hasTree_) keys = keys.subspan(takeFirst(keys));
      while (!keys.empty() && kept_ < most_) {
        const size_t count = std::min<size_t>(keys.size(), room_.treeBoxes);
        takeByTree(keys.first(count));
        keys = keys.subspan(count);
      }
    }
    return kept_;
  }

 private:
  using First = KeptBoxes<!IsPlain>;

  Candidates candidates() const {
    if (!IsPlain) return from_;
    return {
        from_.boxes, nullptr, from_.image, TYPE_FLOAT32, from_.count, 1, from_.flags & (NMS_CENTERED | NMS_MAY_FLIP)};
  }

  /// Whether so many are likely to be kept that the tree had better come early.
  bool paysForTree(size_t keys) const {
    return kept_ >= First::kIndexedFrom && keys >= 4 * First::kMost && most_ >= 4 * First::kMost;
  }

  /// Gives how many it has taken.
  size_t takeFirst(std::span<const uint64_t> keys) {
    const Candidates from = candidates();
    // Boxes are read a batch ahead, so that their cache misses overlap.
    std::array<Box, 32> batch;
    const size_t most = std::min(most_, First::kMost);
    size_t next = 0;
    while (next < keys.size() && kept_ < most && !paysForTree(keys.size())) {
      const size_t size = std::min(batch.size(), keys.size() - next);
      for (size_t i = 0; i < size; ++i) batch[i] = candidateAt(&from, static_cast<uint32_t>(keys[next + i]));
      for (size_t i = 0; i < size && kept_ < most; ++i, ++next) {
        const auto index = static_cast<uint32_t>(keys[next]);
        if (first_.suppress(batch[i], rivalryOf(&from, index))) continue;
        room_.selected[kept_++] = index;
        first_.add(batch[i], rivalryOf(&from, index));
      }
    }
    return next;
  }

  HWY_NOINLINE HWY_FLATTEN void takeByTree(std::span<const uint64_t> keys) {
    const Candidates from = candidates();
    hasTree_ = true;
    BoxTree<!IsPlain> tree(room_.tree, from, keys, threshold_);
    for (const uint32_t index : std::span(room_.selected, kept_))
      tree.suppressBy(candidateAt(&from, index), rivalryOf(&from, index));
    for (size_t i = 0; i < keys.size() && kept_ < most_; ++i) {
      if (!tree.take(i)) continue;
      const auto index = static_cast<uint32_t>(keys[i]);
      room_.selected[kept_++] = index;
      tree.suppressBy(tree.boxOf(i), rivalryOf(&from, index));
    }
  }

  Candidates from_;
  float threshold_;
  size_t most_;
  Room room_;
  First first_;
  size_t kept_ = 0;
  bool hasTree_ = false;
};

bool isPlain(const Candidates& from) {
  return from.type == TYPE_FLOAT32 && from.labels == 1 && (from.flags & NMS_ANCHORED) == 0;
}

template <class Source>
uint32_t selectFrom(Source& bands, const Candidates& from, const NmsSettings& settings, const Room& room) {
  if (isPlain(from)) return Selector<true>(from, settings, room).takeAll(bands);
  return Selector<false>(from, settings, room).takeAll(bands);
}

uint32_t selectGroup(FloatPointer scores, const NmsSettings& settings, const NmsLayout<int64_t>& layout, int64_t group,
                     std::byte* memory, uint32_t* selected) {
  const Scratch scratch(memory, layout);
  Candidates from = settings.from;
  from.image = group / settings.groupsPerImage;
  Bands bands(asFloat32(scores + group * from.count, from.count, scratch.scores), settings, scratch);
  return selectFrom(bands, from, settings, {selected, memory + layout.tree, layout.treeBoxes});
}

uint32_t selectSorted(std::span<const uint64_t> keys, const NmsSettings& settings, int64_t treeBoxes, std::byte* tree,
                      uint32_t* selected) {
  OneBand band{keys};
  return selectFrom(band, settings.from, settings, {selected, tree, treeBoxes});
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

uint32_t selectAmong(std::span<const uint64_t> keys, const NmsSettings& settings, int64_t treeBoxes, std::byte* scratch,
                     uint32_t* selected) {
  return HWY_DYNAMIC_DISPATCH(selectSorted)(keys, settings, treeBoxes, scratch, selected);
}

NmsSelection::NmsSelection(const plugin::Call& call, const NmsSettings& settings, int64_t room) {
  const int64_t groups = settings.groups;
  const NmsLayout<int64_t> layout(groups, settings.from.count, settings.most, room, call.workers());
  results_ = reinterpret_cast<std::span<const uint32_t>*>(call.workspace() + layout.results);
  auto* indices = reinterpret_cast<uint32_t*>(results_ + groups);
  std::atomic<int64_t> size = 0;

  const int64_t perTask = kScoresPerTask / (settings.from.count + 1) + 1;
  call.parallelFor(ceilDiv(groups, perTask), [&](int64_t task, int worker) {
    std::byte* scratch = call.workspace() + (groups < call.workers() ? task : worker) * layout.perWorker;
    auto* selected = reinterpret_cast<uint32_t*>(scratch + layout.selected);
    for (int64_t group = task * perTask; group < std::min(groups, (task + 1) * perTask); ++group) {
      const uint32_t count =
          HWY_DYNAMIC_DISPATCH(selectGroup)(call.input(1), settings, layout, group, scratch, selected);
      const int64_t start = count > 0 ? size.fetch_add(count, std::memory_order_relaxed) : 0;
      if (start + count <= room) results_[group] = {indices + start, std::copy_n(selected, count, indices + start)};
    }
  });
  size_ = size;
}

}  // namespace ferrule::ops
#endif
