// Finds the candidates that a kept box suppresses without testing the others. Highway includes this once for each
// target.
#if defined(FERRULE_BOX_TREE_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef FERRULE_BOX_TREE_INL_H_
#undef FERRULE_BOX_TREE_INL_H_
#else
#define FERRULE_BOX_TREE_INL_H_
#endif

#include <hwy/contrib/sort/vqsort.h>
#include <hwy/highway.h>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "common/layout.hpp"
#include "common/vectors-inl.h"
#include "nms/nms_cpu.hpp"

HWY_BEFORE_NAMESPACE();
namespace ferrule::ops::HWY_NAMESPACE {

/// A box in every lane.
struct BoxTest {
  HWY_INLINE BoxTest(const Box& box, int ownRivalry, float iou)
      : left(hn::Set(Floats(), box.left)),
        top(hn::Set(Floats(), box.top)),
        right(hn::Set(Floats(), box.right)),
        bottom(hn::Set(Floats(), box.bottom)),
        area(hn::Set(Floats(), areaOf(box))),
        threshold(hn::Set(Floats(), iou)),
        rivalry(hn::Set(Ints(), ownRivalry)) {}

  /// With one side clamped, boxes that are apart have an overlap of 0 or less, which exceeds no threshold.
  HWY_INLINE Vector overlapWith(const BoxBlock& block, size_t lane) const {
    const Vector width =
        hn::Sub(hn::Min(right, loadFloats(&block.right[lane])), hn::Max(left, loadFloats(&block.left[lane])));
    const Vector height =
        hn::Sub(hn::Min(bottom, loadFloats(&block.bottom[lane])), hn::Max(top, loadFloats(&block.top[lane])));
    return hn::Mul(hn::Max(width, hn::Zero(Floats())), height);
  }

  /// Which of a vector of the block's boxes are too close to it.
  template <bool HasLabels>
  HWY_INLINE hn::Mask<Floats> rivalsIn(const BoxBlock& block, size_t lane) const {
    const Vector overlap = overlapWith(block, lane);
    const auto isClose =
        hn::Gt(hn::Div(overlap, hn::Sub(hn::Add(loadFloats(&block.area[lane]), area), overlap)), threshold);
    if constexpr (!HasLabels) return isClose;
    return hn::And(isClose,
                   hn::RebindMask(Floats(), hn::Eq(hn::BitCast(Ints(), loadFloats(&block.more[lane])), rivalry)));
  }

  /// Which of them, as the bounds of other boxes, may hold such a one. An overlap is at most the smaller area, and a
  /// union at least the larger. The slack covers the rounding of the IoU.
  HWY_INLINE hn::Mask<Floats> boundsIn(const BoxBlock& block, size_t lane) const {
    const Vector overlap = hn::Min(loadFloats(&block.more[lane]), overlapWith(block, lane));
    const Vector least =
        hn::Mul(hn::Mul(threshold, hn::Set(Floats(), 0.999F)), hn::Max(area, loadFloats(&block.area[lane])));
    return hn::And(hn::Ge(overlap, least), hn::Gt(overlap, hn::Zero(Floats())));
  }

  Vector left, top, right, bottom, area, threshold;
  IntVector rivalry;
};

/// Some candidates, in blocks of neighbours of about one size. Each level above them has the bounds of the blocks
/// below, and every block has a bit for each of its members that still holds a live candidate.
template <bool HasLabels>
class BoxTree {
 public:
  /// `memory` is as `TreeLayout` says, for at least as many.
  BoxTree(std::byte* memory, const Candidates& from, std::span<const uint64_t> keys, float threshold)
      : threshold_(threshold) {
    const TreeLayout<int64_t> layout(std::ssize(keys));
    blocks_ = reinterpret_cast<BoxBlock*>(memory);
    boxes_ = reinterpret_cast<Box*>(memory + layout.boxes);
    places_ = reinterpret_cast<uint32_t*>(memory + layout.places);
    live_ = reinterpret_cast<uint16_t*>(memory + layout.live);
    const std::span order(reinterpret_cast<uint64_t*>(memory + layout.order), keys.size());
    for (size_t i = 0; i < keys.size(); ++i) boxes_[i] = candidateAt(&from, static_cast<uint32_t>(keys[i]));
    sortByPlace(order);
    starts_[1] = ceilDiv(std::ssize(keys), kWidth);
    for (int64_t block = 0; block < starts_[1]; ++block) {
      const auto members = order.subspan(block * kWidth, std::min<size_t>(kWidth, order.size() - block * kWidth));
      fillLeaf(block, members, from, keys);
    }
    for (; starts_[top_ + 1] - starts_[top_] > 1; ++top_) addLevel();
  }

  const Box& boxOf(size_t candidate) const { return boxes_[candidate]; }

  /// Whether nothing has suppressed it. It is no candidate afterwards.
  bool take(size_t candidate) {
    uint16_t& live = live_[places_[candidate] / kWidth];
    const auto bit = static_cast<uint16_t>(1 << places_[candidate] % kWidth);
    return (std::exchange(live, live & ~bit) & bit) != 0;
  }

  /// The blocks to visit are listed before any is read, so that few branches hang on their results.
  HWY_INLINE void suppressBy(const Box& box, int rivalry) {
    const BoxTest test(box, rivalry, threshold_);
    if (top_ == 0) return suppressIn(0, test);
    std::array<std::pair<int32_t, int32_t>, kMostLevels * kWidth> pending;  // NOLINT(*-member-init)
    pending[0] = {top_, 0};
    for (size_t count = 1; count > 0;) {
      const auto [level, block] = pending[--count];
      uint16_t& live = live_[starts_[level] + block];
      uint32_t near =
          live & bitsOf([&](size_t lane) HWY_ATTR { return test.boundsIn(blocks_[starts_[level] + block], lane); });
      uint32_t emptied = 0;
      for (; near != 0; near &= near - 1) {
        const int member = std::countr_zero(near);
        const int32_t child = block * kWidth + member;
        if (level == 1) suppressIn(child, test);
        if (level > 1) pending[count++] = {level - 1, child};
        emptied |= static_cast<uint32_t>(live_[starts_[level - 1] + child] == 0) << member;
      }
      live &= ~emptied;
    }
  }

 private:
  static constexpr int kWidth = BoxBlock::kWidth;
  static constexpr int kMostLevels = 8;

  template <class Test>
  static HWY_INLINE uint32_t bitsOf(const Test& test) {
    uint64_t bits = 0;
    HWY_UNROLL(16)
    for (size_t lane = 0; lane < kWidth; lane += kLanes) bits |= hn::BitsFromMask(Floats(), test(lane)) << lane;
    return static_cast<uint32_t>(bits);
  }

  HWY_INLINE void suppressIn(int32_t leaf, const BoxTest& test) {
    live_[leaf] &= ~bitsOf([&](size_t lane) HWY_ATTR { return test.rivalsIn<HasLabels>(blocks_[leaf], lane); });
  }

  /// Moves each of the low 16 bits to twice its place.
  static HWY_INLINE IntVector spreadBits(IntVector bits) {
    bits = hn::And(hn::Or(bits, hn::ShiftLeft<8>(bits)), hn::Set(Ints(), 0x00FF00FF));
    bits = hn::And(hn::Or(bits, hn::ShiftLeft<4>(bits)), hn::Set(Ints(), 0x0F0F0F0F));
    bits = hn::And(hn::Or(bits, hn::ShiftLeft<2>(bits)), hn::Set(Ints(), 0x33333333));
    return hn::And(hn::Or(bits, hn::ShiftLeft<1>(bits)), hn::Set(Ints(), 0x55555555));
  }

  /// What is usual among the boxes. A few that are far out have no say in it.
  struct Survey {
    std::array<float, 2> origins;
    float scale;
    int32_t areaBits;
  };

  Survey survey(size_t count) const {
    constexpr size_t kSample = 32;
    std::array<std::array<float, kSample>, 3> samples{};
    for (size_t i = 0; i < kSample; ++i) {
      const Box& box = boxes_[i * count / kSample];
      samples[0][i] = box.left;
      samples[1][i] = box.top;
      samples[2][i] = areaOf(box);
    }
    for (auto& sample : samples) hwy::VQSort(sample.data(), kSample, hwy::SortAscending());
    const auto& [lefts, tops, areas] = samples;
    const float extent = std::max(lefts[kSample - 2] - lefts[1], tops[kSample - 2] - tops[1]);
    return {
        {lefts[1] - extent / 2, tops[1] - extent / 2}, (1 << 15) / extent, std::bit_cast<int32_t>(areas[kSample / 2])};
  }

  /// By the area, in steps of 256 times, and then along a Z-order curve. A candidate's number is in the low 26 bits.
  void sortByPlace(std::span<uint64_t> order) const {
    const Survey usual = survey(order.size());
    const Floats floats;
    const auto cellOf = [&](Vector low, Vector high, float origin) HWY_ATTR {
      const Vector centre = hn::MulAdd(hn::Add(low, high), hn::Set(floats, 0.5F), hn::Set(floats, -origin));
      const Vector cell = hn::Mul(centre, hn::Set(floats, usual.scale));
      const Vector inside = hn::Min(hn::IfThenElseZero(hn::Gt(cell, hn::Zero(floats)), cell), hn::Set(floats, 65535));
      return spreadBits(hn::ConvertInRangeTo(Ints(), inside));
    };
    std::fill_n(boxes_ + order.size(), kWidth, Box{});
    for (size_t i = 0; i < order.size(); i += kLanes) {
      Vector left;
      Vector top;
      Vector right;
      Vector bottom;
      hn::LoadInterleaved4(floats, &boxes_[i].left, left, top, right, bottom);
      const IntVector curve =
          hn::Or(cellOf(left, right, usual.origins[0]), hn::ShiftLeft<1>(cellOf(top, bottom, usual.origins[1])));
      const IntVector area = hn::BitCast(Ints(), hn::Mul(hn::Sub(right, left), hn::Sub(bottom, top)));
      const IntVector steps = hn::ShiftRight<25>(hn::Sub(area, hn::Set(Ints(), usual.areaBits)));
      const IntVector size = hn::ShiftRight<1>(hn::Add(steps, hn::Set(Ints(), 65)));
      const IntVector number = hn::Iota(Ints(), static_cast<int32_t>(i));
      const hn::RebindToUnsigned<Ints> words;
      const auto high =
          hn::Or(hn::BitCast(words, hn::ShiftLeft<26>(size)), hn::ShiftRight<6>(hn::BitCast(words, curve)));
      hn::StoreInterleaved2(hn::BitCast(words, hn::Or(hn::ShiftLeft<26>(curve), number)), high, words,
                            reinterpret_cast<uint32_t*>(order.data() + i));
    }
    hwy::VQSort(order.data(), order.size(), hwy::SortAscending());
  }

  void fillLeaf(int64_t block, std::span<const uint64_t> members, const Candidates& from,
                std::span<const uint64_t> keys) {
    BoxBlock& leaf = blocks_[block];
    if (members.size() < kWidth) leaf = {};
    for (size_t lane = 0; lane < members.size(); ++lane) {
      const uint32_t candidate = members[lane] % kMostTreeBoxes;
      const Box& box = boxes_[candidate];
      leaf.left[lane] = box.left;
      leaf.top[lane] = box.top;
      leaf.right[lane] = box.right;
      leaf.bottom[lane] = box.bottom;
      leaf.area[lane] = areaOf(box);
      if (HasLabels) leaf.more[lane] = floatFromBits(rivalryOf(&from, static_cast<uint32_t>(keys[candidate])));
      places_[candidate] = block * kWidth + lane;
    }
    live_[block] = (1 << members.size()) - 1;
  }

  /// The least or the most of a block's `values`, over its members that have an area.
  template <bool IsMost>
  static HWY_INLINE float extremeOf(const BoxBlock& block, const BoxBlock::Lanes& values) {
    const Vector none = hn::Set(Floats(), IsMost ? -INFINITY : INFINITY);
    Vector extreme = none;
    for (size_t lane = 0; lane < kWidth; lane += kLanes) {
      const Vector own =
          hn::IfThenElse(hn::Gt(loadFloats(&block.area[lane]), hn::Zero(Floats())), loadFloats(&values[lane]), none);
      extreme = IsMost ? hn::Max(extreme, own) : hn::Min(extreme, own);
    }
    return IsMost ? hn::ReduceMax(Floats(), extreme) : hn::ReduceMin(Floats(), extreme);
  }

  void addLevel() {
    const int64_t children = starts_[top_ + 1] - starts_[top_];
    starts_[top_ + 2] = starts_[top_ + 1] + ceilDiv(children, kWidth);
    for (int64_t child = 0; child < children; ++child) {
      const BoxBlock& below = blocks_[starts_[top_] + child];
      const int64_t parent = starts_[top_ + 1] + child / kWidth;
      BoxBlock& above = blocks_[parent];
      const int64_t lane = child % kWidth;
      if (lane == 0) above = {};
      above.left[lane] = extremeOf<false>(below, below.left);
      above.top[lane] = extremeOf<false>(below, below.top);
      above.right[lane] = extremeOf<true>(below, below.right);
      above.bottom[lane] = extremeOf<true>(below, below.bottom);
      above.area[lane] = extremeOf<false>(below, below.area);
      above.more[lane] = extremeOf<true>(below, top_ == 0 ? below.area : below.more);
      live_[parent] = (2 << lane) - 1;
    }
  }

  float threshold_;
  BoxBlock* blocks_;
  uint16_t* live_;
  Box* boxes_;                                     ///< By candidate, as are
  uint32_t* places_;                               ///< their places among the leaves' members.
  std::array<int64_t, kMostLevels + 1> starts_{};  ///< Each level's first block, from the leaves up.
  int top_ = 0;
};

}  // namespace ferrule::ops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
