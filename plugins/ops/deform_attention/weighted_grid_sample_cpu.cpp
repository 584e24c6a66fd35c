// A task copies one head of every level, with channels last, and sums its queries from that copy, which is in the
// cache.
#include "weighted_grid_sample.hpp"

#include <cstring>

namespace ferrule::ops {
namespace {

using Op = WeightedGridSample;

/// With more pixels than this for each point, reading the few that are needed beats copying them all.
constexpr int64_t kMostPixelsPerPoint = 16;

/// Some channels of some queries of one of the B entries.
struct SampleTask {
  int64_t entry;
  int64_t channel;
  int64_t channels;
  int64_t query;
  int64_t queries;
};

class LevelSampler {
 public:
  LevelSampler(const plugin::Call& call, bool asRows)
      : call_(call), asRows_(asRows), layout_(call.value(Op::kPixels), call.value(Op::kPoints), call.workers()) {}

  /// False after a fault.
  bool tabulateLevels() const {
    std::fill_n(call_.workspace(), layout_.batch.tableBytes, std::byte{});
    for (int64_t index = 0, start = 0, point = 0; index < call_.value(Op::kLevels); ++index) {
      Level level = asRows_ ? reshapedLevel(call_.input(2 + 3 * index).data<Int64>(), pixelsOf(index))
                            : Level{static_cast<int>(value(index).dim(2)), static_cast<int>(value(index).dim(3)), 0};
      if (level.start < 0) {
        call_.fault(ATTENTION_FAULT_LEVEL, index);
        return false;
      }
      level.start = static_cast<int>(start);
      tabulate(layout_.batch, call_.workspace(), call_.value(Op::kPoints), point, grid(index).dim(2), level);
      start += pixelsOf(index);
      point += grid(index).dim(2);
    }
    return true;
  }

  void run(const SampleTask& task, int worker) const {
    std::byte* scratch = call_.workspace() + layout_.batch.tableBytes + worker * layout_.scratchBytes;
    auto* sums = reinterpret_cast<float*>(scratch + layout_.batch.scratchBytes);
    auto* copy = reinterpret_cast<float*>(scratch + layout_.copyAt);
    PointBatch batch{.table = call_.workspace<float>(),
                     .scratch = reinterpret_cast<float*>(scratch),
                     .stride = layout_.batch.stride,
                     .points = call_.value(Op::kPoints),
                     .depth = task.channels,
                     .pixels = copy,
                     .pitch = task.channels,
                     .sums = sums,
                     .sumStride = task.channels};
    batch.locations = batch.locationRoom();
    batch.weights = batch.weightRoom();
    batch.isCentred = true;
    copyLevels(task, copy);
    const plugin::TensorView y = call_.output(0);
    for (int64_t query = task.query, end = query + task.queries; query < end; query += batch.rows) {
      batch.rows = std::min(layout_.batch.rows, end - query);
      gatherPoints(task.entry, query, batch);
      sumPoints(batch);
      toPlanes(sums, task.channels, task.channels, batch.rows,
               FloatPointer(y) + ((task.entry * y.dim(1) + task.channel) * y.dim(2) + query), y.dim(2));
    }
  }

 private:
  plugin::TensorView value(int64_t level) const { return call_.input(1 + level * (asRows_ ? 3 : 2)); }
  plugin::TensorView grid(int64_t level) const { return call_.input((level + 1) * (asRows_ ? 3 : 2)); }
  int64_t pixelsOf(int64_t level) const {
    return asRows_ ? value(level).dim(1) : value(level).dim(2) * value(level).dim(3);
  }

  void copyLevels(const SampleTask& task, float* copy) const {
    const int64_t depth = call_.output(0).dim(1);
    for (int64_t level = 0; level < call_.value(Op::kLevels); ++level) {
      const FloatPointer source = value(level);
      const int64_t pixels = pixelsOf(level);
      if (asRows_) {
        const int64_t pitch = value(level).dim(2);
        const int64_t channel = task.entry * depth + task.channel;
        copyHead(source + (channel / pitch * value(level).stride(0) + channel % pitch), pitch, pixels, task.channels,
                 copy, task.channels);
      } else {
        toChannelsLast(source + (task.entry * value(level).stride(0) + task.channel * pixels), pixels, task.channels,
                       pixels, copy, task.channels);
      }
      copy += pixels * task.channels;
    }
  }

  /// Copies `length` elements of each of the batch's queries, and fetches those of the next batch.
  static void gatherRows(FloatPointer first, int64_t stride, int64_t length, int64_t rows, float* to, int64_t pitch) {
    constexpr int64_t kPiece = 8;
    for (int64_t row = 0; row < rows; ++row, to += pitch) {
      const FloatPointer from = first + row * stride;
      hwy::Prefetch((from + rows * stride).data);
      if (!from.isFloat32() || length % kPiece != 0) {
        convert(from, length, to);
        continue;
      }
      for (int64_t i = 0; i < length; i += kPiece) std::memcpy(to + i, (from + i).data, kPiece * sizeof(float));
    }
  }

  void gatherPoints(int64_t entry, int64_t query, const PointBatch& batch) const {
    float* locations = batch.locationRoom();
    for (int64_t level = 0; level < call_.value(Op::kLevels); ++level) {
      const plugin::TensorView source = grid(level);
      gatherRows(FloatPointer(source) + (entry * source.stride(0) + query * source.stride(1)), source.stride(1),
                 2 * source.dim(2), batch.rows, locations, 2 * batch.points);
      locations += 2 * source.dim(2);
    }
    const plugin::TensorView weights = call_.input(0);
    gatherRows(FloatPointer(weights) + (entry * call_.value(Op::kBatchStride) + query * weights.stride(2)),
               weights.stride(2), batch.points, batch.rows, batch.weightRoom(), batch.points);
  }

  const plugin::Call& call_;
  bool asRows_;
  Op::Layout<int64_t> layout_;
};

}  // namespace

void WeightedGridSample::runOnCpu(const plugin::Call& call) const {
  const plugin::TensorView weights = call.input(0);
  const plugin::TensorView y = call.output(0);
  const int64_t queries = y.dim(2);
  if (y.count() == 0) return;
  const bool isAttention = weights.dim(1) == 1 && weights.dim(2) == queries && weights.dim(3) == call.value(kPoints);
  if (!isAttention || call.value(kPixels) > kMostPixelsPerPoint * queries * call.value(kPoints)) {
    for (int64_t level = 0; level < call.value(kLevels); ++level) call.launch(level);
    return;
  }
  const LevelSampler sampler(call, channelsLast_ != 0);
  if (!sampler.tabulateLevels()) return;
  const int64_t slices = ceilDiv(y.dim(1), kMostDepth);
  const int64_t partQueries = ceilDiv(queries, ceilDiv(call.workers(), y.dim(0) * slices));
  const int64_t parts = ceilDiv(queries, partQueries);
  call.parallelFor(y.dim(0) * slices * parts, [&](int64_t task, int worker) {
    const int64_t channel = task / parts % slices * kMostDepth;
    const int64_t query = task % parts * partQueries;
    sampler.run({task / parts / slices, channel, std::min(kMostDepth, y.dim(1) - channel), query,
                 std::min(partQueries, queries - query)},
                worker);
  });
}

}  // namespace ferrule::ops
