#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <numeric>

#include "nms_common.h"

namespace ferrule::ops {

/// Tells which kept boxes could suppress a candidate, and never misses one.
///
/// An IoU above t puts a candidate's centre within (1 - t) / 2t of a kept box's width of that box's centre, and
/// likewise for the height. The plane is cut into columns and rows; each has a bit for every kept box whose reach
/// covers it. The bits that a candidate's column and row share are the boxes to test. Where t is so low that this
/// reaches far, a box covers just its own bins, and the candidate asks all of its own.
class BoxIndex {
 public:
  static constexpr int kBins = 64;

  static constexpr size_t kMostBoxes = 1024;

  // NOLINTNEXTLINE(*-member-init): a page is cleared when its first box comes.
  explicit BoxIndex(float threshold)
      : reach_((1 - threshold * kSlack) / (2 * threshold * kSlack)), byCentre_(threshold >= 0.25F) {}

  /// Lays the bins over the first `count` boxes, and adds them. Later ones that lie outside fall into the outer bins.
  template <class BoxAt>
  void start(size_t count, const BoxAt& boxAt) {
    Box bounds = boxAt(0);
    for (size_t i = 1; i < count; ++i) {
      const Box box = boxAt(i);
      bounds = {smaller(bounds.left, box.left), smaller(bounds.top, box.top), larger(bounds.right, box.right),
                larger(bounds.bottom, box.bottom)};
    }
    axes_ = {{{bounds.left, kBins / (bounds.right - bounds.left)}, {bounds.top, kBins / (bounds.bottom - bounds.top)}}};
    for (size_t i = 0; i < count; ++i) add(boxAt(i), i);
  }

  void add(const Box& box, size_t position) {
    Page& page = pages_[position / 64];
    if (position % 64 == 0) page = {};
    const float area = areaOf(box);
    if (area == 0) return;
    // Areas near the end of the float range have too few digits for the bound to hold.
    const float reach = area > 1e-25F ? reach_ : INFINITY;
    const auto mark = [&](size_t axis, float low, float high) {
      const float centre = centreOf(low, high);
      const float radius = (high - low) * reach + std::abs(centre) * 1e-6F;
      const int first = axes_[axis].binOf(byCentre_ ? centre - radius : low);
      const int last =
          byCentre_ && std::isinf(radius) ? kBins - 1 : axes_[axis].binOf(byCentre_ ? centre + radius : high);
      for (int bin = first; bin <= last; ++bin) page[axis][bin] |= uint64_t{1} << position % 64;
    };
    mark(0, box.left, box.right);
    mark(1, box.top, box.bottom);
  }

  /// Whether `test(first)` holds for any run of `run` boxes, of the first `count`, that has one near `box`. `run` is a
  /// power of two below 64.
  template <class Test>
  bool anyNear(const Box& box, size_t count, size_t run, const Test& test) const {
    const auto scan = [&](const auto& nearIn) {
      for (size_t page = 0; page * 64 < count; ++page) {
        for (uint64_t near = nearIn(pages_[page]); near != 0;) {
          const size_t first = std::countr_zero(near) & ~(run - 1);
          if (test(page * 64 + first)) return true;
          near &= ~(((uint64_t{1} << run) - 1) << first);
        }
      }
      return false;
    };
    if (byCentre_) {
      const int column = axes_[0].binOf(centreOf(box.left, box.right));
      const int row = axes_[1].binOf(centreOf(box.top, box.bottom));
      return scan([&](const Page& page) { return page[0][column] & page[1][row]; });
    }
    const std::array ends{axes_[0].binOf(box.left), axes_[0].binOf(box.right) + 1, axes_[1].binOf(box.top),
                          axes_[1].binOf(box.bottom) + 1};
    return scan([&](const Page& page) {
      const auto anyOf = [](const uint64_t* first, const uint64_t* last) {
        return std::accumulate(first, last, uint64_t{0}, std::bit_or());
      };
      return anyOf(page[0].data() + ends[0], page[0].data() + ends[1]) &
             anyOf(page[1].data() + ends[2], page[1].data() + ends[3]);
    });
  }

 private:
  /// Covers the rounding of the IoU.
  static constexpr float kSlack = 0.999F;

  /// The bits of 64 boxes, by axis and bin.
  using Page = std::array<std::array<uint64_t, kBins>, 2>;

  struct Axis {
    /// Never falls as `value` grows; NaN is bin 0.
    int binOf(float value) const { return static_cast<int>(smaller(larger(0, (value - origin) * scale), kBins - 1)); }

    float origin;
    float scale;
  };

  static float centreOf(float low, float high) { return low * 0.5F + high * 0.5F; }

  std::array<Page, kMostBoxes / 64> pages_;
  float reach_;
  bool byCentre_;
  std::array<Axis, 2> axes_{};
};

}  // namespace ferrule::ops
