#include "nms.hpp"

#include <stdexcept>

#include "nms.kernel.h"
#include "nms_common.h"
#include "nms_cpu.hpp"

namespace ferrule::ops {

using namespace plugin;

void NonMaxSuppression::setUp(const FerruleHost& /*host*/) const {
  if (centered_ != 0 && centered_ != 1) throw std::invalid_argument("center_point_box must be 0 or 1");
}

void NonMaxSuppression::define(Definition& op) const {
  const Input boxes = op.input("boxes", kFloats, {.rank = 3});
  const Input scores = op.input("scores", kFloats, {.rank = 3});
  const Input limit = op.scalar("max_output_boxes_per_class", kInt64, true);
  const Input iou = op.scalar("iou_threshold", kFloat32, true);
  const Input threshold = op.scalar("score_threshold", kFloat32, true);

  const Expr count = boxes.dim(1);
  op.require(equal(boxes.dim(2), 4) * equal(scores.dim(0), boxes.dim(0)) * equal(scores.dim(2), count),
             "boxes must be [batch, count, 4] and scores [batch, classes, count]");
  const Expr groups = scores.dim(0) * scores.dim(1);
  op.require(less(max(count, groups), (1 << 29) + 1),
             "there may be at most 2^29 boxes, and as many classes in a batch");
  const Expr most = limit ? max(min(limit.value(), count), 0) : op.constant(0);
  const Output selected = op.output("selected_indices", kInt64, {op.dataDependentSize(groups * most), 3});
  op.fault("iou_threshold must be from 0 to 1");

  const Expr busyGroups = groups * less(0, most);
  const NmsLayout<Expr> layout(busyGroups, count, most, op.workers());
  op.native<&NonMaxSuppression::runOnCpu>({.workspace = layout.bytes, .values = {most}});

  op.kernels(kNmsKernels, {.workspace = busyGroups * (count * 8 + most * sizeof(Box) + 8)});
  const Geometry perGroup{.grid = {busyGroups}, .block = {NMS_BLOCK}};
  const Arg workspace = Arg::workspace();
  const Arg classes = Arg::int32(scores.dim(1));
  const Arg boxCount = Arg::int32(count);
  const Arg mostKept = Arg::int32(most);
  const Arg iouOrZero = iou ? Arg(iou) : Arg(0.0F);
  op.launch("nmsSort", perGroup,
            {scores, workspace, scores.type(), boxCount, mostKept, threshold ? 1 : 0,
             threshold ? Arg(threshold) : Arg(0.0F)});
  op.launch("nmsSelect", perGroup,
            {boxes, workspace, boxes.type(), static_cast<int>(centered_), classes, boxCount, mostKept, iouOrZero});
  op.launch("nmsCount", {.block = {NMS_BLOCK}},
            {workspace, Arg::report(), Arg::int32(busyGroups), boxCount, mostKept, iouOrZero});
  op.launch("nmsWrite", perGroup, {workspace, selected, classes, boxCount, mostKept});
}

void NonMaxSuppression::runOnCpu(const Call& call) const {
  const auto scalar = [&](size_t input) {
    return call.input(input) ? std::optional(*call.input(input).data<float>()) : std::nullopt;
  };
  const NmsSettings settings{centered_ != 0, call.value(0), scalar(3).value_or(0), scalar(4)};
  if (isValidIou(settings.iouThreshold) != 0) {
    call.setSize(0, nmsOnCpu(call, settings));
  } else {
    call.fault(NMS_FAULT_IOU);
  }
}

}  // namespace ferrule::ops
