// The CPU sorts the boxes by category and then by score, takes each category by itself, and sorts what it kept.
#include "batched_nms.hpp"

#include <hwy/contrib/sort/vqsort.h>

#include <algorithm>
#include <cmath>
#include <span>

#include "batched_nms.kernel.h"
#include "common/layout.hpp"
#include "nms_cpu.hpp"

namespace ferrule::ops {
namespace {

using namespace plugin;
using std::min;

/// A task takes the categories that start among this many of the sorted boxes.
constexpr int64_t kBoxesPerTask = 1024;
/// On a device the categories are hashed into buckets, of this many boxes on average.
constexpr int64_t kBoxesPerBucket = NMS_BLOCK / 2;

/// The CPU's workspace, as formulas when it is declared and as numbers when it is used.
template <class Number>
struct BatchedLayout {
  BatchedLayout(Number count, Number workers)
      : tasks(ceilDiv(count, kBoxesPerTask)),
        treeBoxes(min(count, count * 0 + kMostTreeBoxes)),
        treeBytes(TreeLayout<Number>(treeBoxes).bytes),
        entries(treeBytes * min(workers, tasks)),
        keys(entries + count * sizeof(hwy::uint128_t)),
        selected(keys + count * sizeof(uint64_t)),
        bytes(selected + count * sizeof(uint32_t)) {}

  Number tasks;
  Number treeBoxes;
  Number treeBytes;  ///< The workers' trees come first.
  Number entries;    ///< Each box's category and key.
  Number keys;       ///< The same keys alone.
  Number selected;   ///< At each category's place, the indices that it keeps.
  Number bytes;
};

/// Leaves out the boxes whose score is NaN.
std::span<hwy::uint128_t> sortByCategory(TensorView scores, const int64_t* categories, hwy::uint128_t* entries) {
  size_t size = 0;
  for (int64_t box = 0; box < scores.dim(0); ++box) {
    const float score = loadFloat(scores.data(), box, static_cast<int>(scores.type()));
    if (std::isnan(score)) continue;
    entries[size].hi = static_cast<uint64_t>(categories[box]);
    entries[size++].lo = keyOf(score, static_cast<uint32_t>(box));
  }
  hwy::VQSort(entries, size, hwy::SortAscending());
  return {entries, size};
}

}  // namespace

void BatchedNms::define(Definition& op) const {
  const Input boxes = op.input("boxes", kFloats, {.rank = 2});
  const Input scores = op.input("scores", kFloats, {.rank = 1});
  const Input categories = op.input("categories", kInt64, {.rank = 1});
  const Input iou = op.scalar("iou_threshold", kFloat32, true);

  const Expr count = boxes.dim(0);
  op.require(equal(boxes.dim(1), 4) * equal(scores.dim(0), count) * equal(categories.dim(0), count),
             "boxes must be [count, 4], and scores and categories [count]");
  op.require(less(count, (1 << 29) + 1), "there may be at most 2^29 boxes");
  const Output selected = op.output("selected_indices", kInt64, {op.dataDependentSize(count)});
  op.fault("iou_threshold must be from 0 to 1");
  op.native<&BatchedNms::runOnCpu>({.workspace = BatchedLayout<Expr>(count, op.workers()).bytes});

  const Expr buckets = ceilDiv(count, kBoxesPerBucket);
  op.kernels(kBatchedNmsKernels, {.workspace = (buckets + 1) * 8 + count * (16 + sizeof(Box) + 8)});
  const Arg workspace = Arg::workspace();
  const Arg boxCount = Arg::int32(count);
  const Arg bucketCount = Arg::int32(buckets);
  const Arg iouOrZero = iou ? Arg(iou) : Arg(0.0F);
  const auto distribute = [&](int writesKeys) {
    op.launch("batchedNmsDistribute", {.grid = {ceilDiv(count, NMS_BLOCK)}, .block = {NMS_BLOCK}},
              {scores, categories, workspace, scores.type(), boxCount, bucketCount, writesKeys});
  };
  op.launch("batchedNmsClear", {.grid = {ceilDiv(buckets + 1, NMS_BLOCK)}, .block = {NMS_BLOCK}},
            {workspace, bucketCount});
  distribute(0);
  op.launch("batchedNmsStarts", {.block = {NMS_BLOCK}}, {workspace, bucketCount});
  distribute(1);
  op.launch("batchedNmsSelect", {.grid = {buckets}, .block = {NMS_BLOCK}},
            {boxes, scores, categories, workspace, boxes.type(), scores.type(), boxCount, iouOrZero});
  op.launch("batchedNmsWrite", {.block = {NMS_BLOCK}},
            {workspace, selected, Arg::report(), boxCount, bucketCount, iouOrZero});
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): a tactic is a member.
void BatchedNms::runOnCpu(const Call& call) const {
  const float iou = call.input(3) ? *call.input(3).data<float>() : 0;
  if (isValidIou(iou) == 0) return call.fault(NMS_FAULT_IOU);
  const TensorView boxes = call.input(0);
  const int64_t count = boxes.dim(0);
  if (count == 0) return call.setSize(0, 0);
  const BatchedLayout<int64_t> layout(count, call.workers());
  const auto entries = sortByCategory(call.input(1), call.input(2).data<int64_t>(),
                                      reinterpret_cast<hwy::uint128_t*>(call.workspace() + layout.entries));
  auto* const keys = reinterpret_cast<uint64_t*>(call.workspace() + layout.keys);
  auto* const selected = reinterpret_cast<uint32_t*>(call.workspace() + layout.selected);
  const Candidates from{boxes.data(), nullptr, 0, static_cast<int>(boxes.type()), static_cast<int>(count), 1,
                        NMS_MAY_FLIP};
  const NmsSettings settings{from, 1, 1, count, -1, std::nullopt, iou};

  // No score that is a number has this key.
  constexpr uint64_t kSuppressed = UINT64_MAX;
  const auto takeCategory = [&](size_t first, size_t end, std::byte* scratch) {
    for (size_t i = first; i < end; ++i) keys[i] = entries[i].lo;
    if (end - first == 1) return;
    const uint32_t* next = selected + first;
    const uint32_t* last =
        next + selectAmong({keys + first, keys + end}, settings, layout.treeBoxes, scratch, selected + first);
    for (size_t i = first; i < end; ++i) {
      if (next != last && *next == static_cast<uint32_t>(keys[i])) {
        ++next;
      } else {
        keys[i] = kSuppressed;
      }
    }
  };
  const auto nextStart = [&](size_t i, size_t limit) {
    while (i > 0 && i < limit && entries[i].hi == entries[i - 1].hi) ++i;
    return i;
  };
  call.parallelFor(layout.tasks, [&](int64_t task, int worker) {
    std::byte* scratch = call.workspace() + (layout.tasks < call.workers() ? task : worker) * layout.treeBytes;
    const size_t limit = std::min<size_t>((task + 1) * kBoxesPerTask, entries.size());
    for (size_t first = nextStart(task * kBoxesPerTask, limit); first < limit;) {
      const size_t end = nextStart(first + 1, entries.size());
      takeCategory(first, end, scratch);
      first = end;
    }
  });

  const int64_t size = std::remove(keys, keys + entries.size(), kSuppressed) - keys;
  hwy::VQSort(keys, size, hwy::SortAscending());
  for (int64_t i = 0; i < size; ++i) call.output(0).data<int64_t>()[i] = static_cast<uint32_t>(keys[i]);
  call.setSize(0, size);
}

}  // namespace ferrule::ops
