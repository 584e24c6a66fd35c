// Each class of each image is filtered with vectors, sorted only as far as it is read, and then taken greedily: a
// candidate is tested against the kept boxes, a vector of them at a time, until one suppresses it.
#include "nms_cpu.hpp"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <span>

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

/// Writes the indices of the scores that are at least `least`, and gives their number.
size_t filter(const float* scores, size_t count, float least, uint32_t* HWY_RESTRICT indices) {
  const Floats d;
  const hn::RebindToUnsigned<Floats> words;
  const size_t lanes = hn::Lanes(d);
  const Vector bar = hn::Set(d, least);
  const auto passes = [&](size_t i) HWY_ATTR { return hn::Ge(hn::LoadU(d, scores + i), bar); };
  size_t found = 0;
  const auto collect = [&](size_t i, hn::Mask<Floats> mask) HWY_ATTR {
    found += hn::CompressStore(hn::Iota(words, i), hn::RebindMask(words, mask), words, indices + found);
  };
  size_t i = 0;
  for (; i + 4 * lanes <= count; i += 4 * lanes) {
    const auto any = hn::Or(hn::Or(passes(i), passes(i + lanes)), hn::Or(passes(i + 2 * lanes), passes(i + 3 * lanes)));
    if (HWY_LIKELY(hn::AllFalse(d, any))) continue;
    for (size_t k = i; k < i + 4 * lanes; k += lanes) collect(k, passes(k));
  }
  for (; i < count; i += lanes) {
    collect(i, hn::And(hn::Ge(hn::LoadN(d, scores + i, count - i), bar), hn::FirstN(d, count - i)));
  }
  return found;
}

/// The kept boxes, a coordinate to an array. Those past the end are empty, so they suppress nothing.
class KeptBoxes {
 public:
  KeptBoxes(float* memory, size_t stride) : memory_(memory), stride_(stride) {}

  size_t size() const { return size_; }

  void add(const Box& box) {
    const size_t step = 2 * hn::Lanes(Floats());
    const std::array values{box.left, box.top, box.right, box.bottom, areaOf(box)};
    for (size_t k = 0; k < values.size(); ++k) {
      float* place = memory_ + k * stride_ + size_;
      if (size_ % step == 0) std::fill_n(place, step, 0.0F);
      *place = values[k];
    }
    ++size_;
  }

  bool suppress(const Box& box, float threshold) const {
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
      return hn::Gt(hn::Div(overlap, hn::Sub(hn::Add(at(4), area), overlap)), hn::Set(d, threshold));
    };
    for (size_t i = 0; i < size_; i += 2 * hn::Lanes(d)) {
      if (!hn::AllFalse(d, hn::Or(exceeds(i), exceeds(i + hn::Lanes(d))))) return true;
    }
    return false;
  }

 private:
  float* memory_;
  size_t stride_;
  size_t size_ = 0;
};

/// Writes the indices that one group keeps, and gives their number.
uint32_t selectGroup(const plugin::Call& call, const NmsSettings& settings, const NmsLayout<int64_t>& layout,
                     int64_t group, float leastScore, std::byte* scratch, uint32_t* selected) {
  const plugin::TensorView boxes = call.input(0);
  const plugin::TensorView all = call.input(1);
  const int64_t count = boxes.dim(1);
  auto* keys = reinterpret_cast<uint64_t*>(scratch);
  auto* indices = reinterpret_cast<uint32_t*>(keys + layout.candidates);
  auto* wide = reinterpret_cast<float*>(indices + layout.candidates);

  const DataType scoreType = all.type();
  const float* scores = scoreType == DataType::kFloat32 ? all.data<float>() + group * count
                        : scoreType == DataType::kFloat16
                            ? widen(all.data<hwy::float16_t>() + group * count, count, wide)
                            : widen(all.data<hwy::bfloat16_t>() + group * count, count, wide);
  const size_t candidates = filter(scores, count, leastScore, indices);
  for (size_t i = 0; i < candidates; ++i) keys[i] = keyOf(scores[indices[i]], indices[i]);

  KeptBoxes kept(wide + layout.candidates, layout.kept);
  const int64_t firstBox = group / all.dim(1) * count;
  const auto boxType = static_cast<int>(boxes.type());
  const auto most = static_cast<size_t>(settings.most);
  for (size_t next = 0, sorted = 0; next < candidates && kept.size() < most; ++next) {
    if (next == sorted) {
      const size_t rest = candidates - sorted;
      const size_t wanted = std::max({2 * most, 8 * sorted, size_t{128}});
      const size_t chunk = 2 * wanted < rest ? wanted : rest;
      if (chunk < rest) hwy::VQSelect(keys + sorted, rest, chunk, hwy::SortAscending());
      hwy::VQSort(keys + sorted, chunk, hwy::SortAscending());
      sorted += chunk;
    }
    const auto index = static_cast<uint32_t>(keys[next]);
    const Box box = loadBox(boxes.data(), firstBox + index, boxType, settings.isCentered ? 1 : 0);
    if (kept.suppress(box, settings.iouThreshold)) continue;
    selected[kept.size()] = index;
    kept.add(box);
  }
  return kept.size();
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

/// The lowest score that passes. NaN, which no score reaches, where none can.
float leastScoreFor(std::optional<float> threshold) {
  if (!threshold) return -INFINITY;
  return *threshold == INFINITY ? NAN : std::nextafter(*threshold, INFINITY);
}

}  // namespace

int64_t nmsOnCpu(const plugin::Call& call, const NmsSettings& settings) {
  const plugin::TensorView scores = call.input(1);
  const int64_t classes = scores.dim(1);
  const int64_t groups = settings.most > 0 ? scores.dim(0) * classes : 0;
  const NmsLayout<int64_t> layout(groups, scores.dim(2), settings.most, call.workers());
  auto* counts = reinterpret_cast<uint32_t*>(call.workspace() + layout.results);
  uint32_t* indices = counts + groups;

  const float leastScore = leastScoreFor(settings.scoreThreshold);
  const int64_t perTask = kScoresPerTask / (scores.dim(2) + 1) + 1;
  call.parallelFor((groups + perTask - 1) / perTask, [&](int64_t task, int worker) {
    for (int64_t group = task * perTask; group < std::min(groups, (task + 1) * perTask); ++group) {
      counts[group] = HWY_DYNAMIC_DISPATCH(selectGroup)(call, settings, layout, group, leastScore,
                                                        call.workspace() + worker * layout.perWorker,
                                                        indices + group * settings.most);
    }
  });

  auto* row = call.output(0).data<int64_t>();
  int64_t total = 0;
  for (int64_t group = 0; group < groups; total += counts[group++]) {
    for (const uint32_t index : std::span(indices + group * settings.most, counts[group])) {
      *row++ = group / classes;
      *row++ = group % classes;
      *row++ = index;
    }
  }
  return total;
}

}  // namespace ferrule::ops
#endif
