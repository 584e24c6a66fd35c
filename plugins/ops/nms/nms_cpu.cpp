// Each class of each image is filtered with vectors, sorted only as far as it is read, and then taken greedily: a
// candidate is tested against the kept boxes near it, a vector of them at a time, until one suppresses it.
#include "nms_cpu.hpp"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdlib>
#include <span>
#include <utility>

#include "box_index.hpp"
#include "nms_common.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "nms/nms_cpu.cpp"
#include <hwy/foreach_target.h>
// foreach_target.h comes first.
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace ferrule::ops::HWY_NAMESPACE {
namespace {

namespace hn = hwy::HWY_NAMESPACE;
using Floats = hn::CappedTag<float, 16>;
using Vector = hn::Vec<Floats>;

template <class Narrow>
const float* widen(const Narrow* scores, size_t count, float* HWY_RESTRICT wide) {
  const Floats d;
  const hn::Rebind<Narrow, Floats> narrow;
  for (size_t i = 0; i < count; i += hn::Lanes(d))
    hn::Store(hn::PromoteTo(d, hn::LoadN(narrow, scores + i, count - i)), d, wide + i);
  return wide;
}

/// Writes the indices of the scores in (floor, ceiling], and gives their number. A floor of NaN is below everything.
size_t filter(const float* scores, size_t count, float floor, float ceiling, uint32_t* HWY_RESTRICT indices) {
  const Floats d;
  const hn::RebindToUnsigned<Floats> words;
  const size_t lanes = hn::Lanes(d);
  const auto isLow = [&](Vector values) HWY_ATTR { return hn::Le(values, hn::Set(d, floor)); };
  const auto at = [&](size_t i) HWY_ATTR { return hn::LoadU(d, scores + i); };
  size_t found = 0;
  const auto collect = [&](size_t i, Vector values) HWY_ATTR {
    const auto passes = hn::AndNot(isLow(values), hn::Le(values, hn::Set(d, ceiling)));
    found += hn::CompressStore(hn::Iota(words, i), hn::RebindMask(words, passes), words, indices + found);
  };
  size_t i = 0;
  for (; i + 4 * lanes <= count; i += 4 * lanes) {
    const auto low = hn::And(hn::And(isLow(at(i)), isLow(at(i + lanes))),
                             hn::And(isLow(at(i + 2 * lanes)), isLow(at(i + 3 * lanes))));
    if (HWY_LIKELY(hn::AllTrue(d, low))) continue;
    HWY_UNROLL(4)
    for (size_t k = 0; k < 4; ++k) collect(i + k * lanes, at(i + k * lanes));
  }
  for (; i < count; i += lanes) collect(i, hn::LoadNOr(hn::NaN(d), d, scores + i, count - i));
  return found;
}

/// The kept boxes, a coordinate to an array. Those past the end are empty, so they suppress nothing.
class KeptBoxes {
 public:
  KeptBoxes(float* memory, size_t stride, float threshold)
      : memory_(memory), stride_(stride), threshold_(threshold), index_(memory + 5 * stride, threshold) {}

  size_t size() const { return size_; }

  void add(const Box& box) {
    const Floats d;
    const size_t lane = size_ % hn::Lanes(d);
    const auto isNew = hn::AndNot(hn::FirstN(d, lane), hn::FirstN(d, lane + 1));
    // Whole vectors are stored, because the next test could not load one that was just written in part without a stall.
    const auto put = [&](size_t k, float value) HWY_ATTR {
      float* place = memory_ + k * stride_ + size_ - lane;
      hn::Store(hn::IfThenElse(isNew, hn::Set(d, value), hn::MaskedLoad(hn::FirstN(d, lane), d, place)), d, place);
    };
    put(0, box.left);
    put(1, box.top);
    put(2, box.right);
    put(3, box.bottom);
    put(4, areaOf(box));
    if (++size_ > kIndexedFrom) index_.add(box, size_ - 1);
    if (size_ == kIndexedFrom) index_.start(size_, [&](size_t i) { return boxAt(i); });
  }

  bool suppress(const Box& box) const {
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
      return hn::Gt(hn::Div(overlap, hn::Sub(hn::Add(at(4), area), overlap)), hn::Set(d, threshold_));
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

  Box boxAt(size_t i) const {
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

/// Writes the indices that one group keeps, and gives their number.
template <int BoxType>
HWY_FLATTEN uint32_t selectFrom(const float* scores, const void* boxes, size_t count, const NmsSettings& settings,
                                uint64_t* keys, uint32_t* indices, KeptBoxes kept, uint32_t* selected) {
  const auto most = static_cast<size_t>(settings.most);
  const float lowest = settings.scoreThreshold.value_or(NAN);
  float ceiling = std::isnan(settings.scoreThreshold.value_or(0)) ? NAN : INFINITY;
  // The best candidates often fill the quota, so they are taken in bands of scores, and the rest never sorted.
  for (size_t wanted = most + most / 2 + 32;; wanted *= 8) {
    size_t candidates = filter(scores, count, lowest, ceiling, indices);
    const bool isLastBand = candidates < 2 * wanted;
    if (!isLastBand) {
      const float floor = estimateFloor(scores, indices, candidates, wanted);
      candidates = filter(scores, count, floor, std::exchange(ceiling, floor), indices);
    }
    for (size_t i = 0; i < candidates; ++i) keys[i] = keyOf(scores[indices[i]], indices[i]);
    if (candidates > 1) hwy::VQSort(keys, candidates, hwy::SortAscending());

    // Boxes are read a batch ahead, so that their cache misses overlap.
    std::array<Box, 32> batch;
    for (size_t start = 0; start < candidates && kept.size() < most; start += batch.size()) {
      const size_t size = std::min(batch.size(), candidates - start);
      for (size_t i = 0; i < size; ++i) {
        batch[i] = loadBox(boxes, static_cast<uint32_t>(keys[start + i]), BoxType, settings.isCentered ? 1 : 0);
      }
      for (size_t i = 0; i < size && kept.size() < most; ++i) {
        if (kept.suppress(batch[i])) continue;
        selected[kept.size()] = static_cast<uint32_t>(keys[start + i]);
        kept.add(batch[i]);
      }
    }
    if (isLastBand || kept.size() == most) return kept.size();
  }
}

uint32_t selectGroup(const plugin::Call& call, const NmsSettings& settings, const NmsLayout<int64_t>& layout,
                     int64_t group, std::byte* scratch, uint32_t* selected) {
  const plugin::TensorView all = call.input(1);
  const int64_t count = all.dim(2);
  auto* keys = reinterpret_cast<uint64_t*>(scratch);
  auto* indices = reinterpret_cast<uint32_t*>(keys + layout.candidates);
  auto* wide = reinterpret_cast<float*>(indices + layout.candidates);
  const KeptBoxes kept(wide + layout.candidates, layout.kept, settings.iouThreshold);

  const DataType scoreType = all.type();
  const float* scores = scoreType == DataType::kFloat32 ? all.data<float>() + group * count
                        : scoreType == DataType::kFloat16
                            ? widen(all.data<hwy::float16_t>() + group * count, count, wide)
                            : widen(all.data<hwy::bfloat16_t>() + group * count, count, wide);
  const DataType boxType = call.input(0).type();
  const void* boxes = call.input(0).data<std::byte>() + group / all.dim(1) * count * 4 * sizeOf(boxType);
  const auto select = boxType == DataType::kFloat32   ? selectFrom<TYPE_FLOAT32>
                      : boxType == DataType::kFloat16 ? selectFrom<TYPE_FLOAT16>
                                                      : selectFrom<TYPE_BFLOAT16>;
  return select(scores, boxes, count, settings, keys, indices, kept, selected);
}

}  // namespace
}  // namespace ferrule::ops::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace ferrule::ops {
namespace {

HWY_EXPORT(selectGroup);

/// Fewer scores than this are not worth handing to another thread.
constexpr int64_t kScoresPerTask = 8192;

}  // namespace

int64_t nmsOnCpu(const plugin::Call& call, const NmsSettings& settings) {
  const plugin::TensorView scores = call.input(1);
  const int64_t classes = scores.dim(1);
  const int64_t groups = settings.most > 0 ? scores.dim(0) * classes : 0;
  const NmsLayout<int64_t> layout(groups, scores.dim(2), settings.most, call.workers());
  auto* counts = reinterpret_cast<uint32_t*>(call.workspace() + layout.results);
  uint32_t* indices = counts + groups;

  const int64_t perTask = kScoresPerTask / (scores.dim(2) + 1) + 1;
  call.parallelFor((groups + perTask - 1) / perTask, [&](int64_t task, int worker) {
    for (int64_t group = task * perTask; group < std::min(groups, (task + 1) * perTask); ++group) {
      counts[group] = HWY_DYNAMIC_DISPATCH(selectGroup)(
          call, settings, layout, group, call.workspace() + worker * layout.perWorker, indices + group * settings.most);
    }
  });

  auto* row = call.output(0).data<int64_t>();
  int64_t total = 0;
  for (int64_t group = 0; group < groups; total += counts[group++]) {
    const auto [image, category] = std::div(group, classes);
    for (const uint32_t index : std::span(indices + group * settings.most, counts[group])) {
      *row++ = image;
      *row++ = category;
      *row++ = index;
    }
  }
  return total;
}

}  // namespace ferrule::ops
#endif
