// `value` has channels last already. Where each pixel is read many times, as in an encoder, a task copies out one head
// and takes only its rows: what they read then fits in the cache, in whole lines.
#include "deform_attention_cpu.hpp"

namespace ferrule::ops {
namespace {

/// Small enough to balance the threads, and large enough to be worth handing over.
constexpr int64_t kBatchesPerTask = 8;

/// A task's rows, of one image: consecutive ones, or those of one head.
struct AttentionRows {
  int64_t image;
  int64_t first;  ///< Counted through all the images.
  int64_t count;
  int64_t step;
};

/// The `length` elements that an input has for each row, side by side as float32.
const float* gather(FloatPointer input, const AttentionRows& rows, int64_t length, float* scratch) {
  if (rows.step == 1) return asFloat32(input + rows.first * length, rows.count * length, scratch);
  for (int64_t i = 0; i < rows.count; ++i) {
    convert(input + (rows.first + i * rows.step) * length, length, scratch + i * length);
    prefetch(input + (rows.first + (rows.count + i) * rows.step) * length, length);
  }
  return scratch;
}

void attend(const plugin::Call& call, const AttentionLayout<int64_t>& layout, const AttentionRows& rows, int worker) {
  const plugin::TensorView value = call.input(0);
  const int64_t heads = value.dim(2);
  const int64_t depth = value.dim(3);
  std::byte* scratch = call.workspace() + layout.batch.tableBytes + worker * layout.scratchBytes;
  PointBatch batch{.table = call.workspace<float>(),
                   .scratch = reinterpret_cast<float*>(scratch),
                   .stride = layout.batch.stride,
                   .points = call.input(4).dim(3) * call.input(4).dim(4),
                   .depth = depth,
                   .pixels = FloatPointer(value) + rows.image * value.dim(1) * heads * depth,
                   .pitch = heads * depth,
                   .heads = heads,
                   .headStride = rows.step == 1 ? depth : 0,
                   .sumStride = rows.step * depth};
  if (rows.step != 1) {
    const FloatPointer copy(scratch + layout.batch.scratchBytes, value.type());
    const int64_t pitch = layout.pixelBytes / copy.elementBytes();
    copyHead(batch.pixels + rows.first % heads * depth, batch.pitch, value.dim(1), depth, copy, pitch);
    batch.pixels = copy;
    batch.pitch = pitch;
  }
  for (int64_t done = 0; done < rows.count; done += layout.batch.rows) {
    batch.rows = std::min(layout.batch.rows, rows.count - done);
    const AttentionRows some{rows.image, rows.first + done * rows.step, batch.rows, rows.step};
    batch.firstHead = some.first % heads;
    batch.locations = gather(call.input(3), some, 2 * batch.points, batch.locationRoom());
    batch.weights = gather(call.input(4), some, batch.points, batch.weightRoom());
    batch.sums = (FloatPointer(call.output(0)) + some.first * depth).data;
    sumPoints(batch);
  }
}

}  // namespace

void deformAttentionOnCpu(const plugin::Call& call) {
  const plugin::TensorView value = call.input(0);
  const plugin::TensorView sizes = call.input(1);
  const plugin::TensorView starts = call.input(2);
  const int64_t queries = call.input(4).dim(1);
  const int64_t levels = sizes.dim(0);
  const int64_t points = call.input(4).dim(4);
  const AttentionLayout<int64_t> layout(value.dim(1), queries, levels * points, value.dim(3),
                                        FloatPointer(value).elementBytes(), call.workers());

  std::fill_n(call.workspace(), layout.batch.tableBytes, std::byte{});
  for (int64_t index = 0; index < levels; ++index) {
    const Level level = loadLevel(sizes.data(), static_cast<int>(sizes.type()), starts.data(),
                                  static_cast<int>(starts.type()), index, value.dim(1));
    if (level.start < 0) return call.fault(ATTENTION_FAULT_LEVEL, index);
    tabulate(layout.batch, call.workspace(), levels * points, index * points, points, level);
  }

  if (call.output(0).count() == 0) return;

  // An image's rows fall into `step` sequences, each of which is cut into equal parts.
  const int64_t heads = value.dim(2);
  const int64_t partsOfHead = ceilDiv(call.workers(), value.dim(0) * heads);
  const bool copiesHeads = heads > 1 && partsOfHead <= layout.copies;
  const int64_t step = copiesHeads ? heads : 1;
  const int64_t length = queries * heads / step;
  const int64_t partRows = copiesHeads ? ceilDiv(length, partsOfHead) : layout.batch.rows * kBatchesPerTask;
  const int64_t parts = ceilDiv(length, partRows);
  call.parallelFor(value.dim(0) * step * parts, [&](int64_t task, int worker) {
    const int64_t image = task / parts / step;
    const int64_t done = task % parts * partRows;
    const AttentionRows rows{image, (image * length + done) * step + task / parts % step,
                             std::min(partRows, length - done), step};
    attend(call, layout, rows, worker);
  });
}

}  // namespace ferrule::ops
