#include "nms.hpp"

#include <cstdlib>

#include "common/require.hpp"
#include "nms_cpu.hpp"
#include "nms_kernels.hpp"

namespace ferrule::ops {

using namespace plugin;

void NonMaxSuppression::setUp(const FerruleHost& /*host*/) const {
  require(centered_ == 0 || centered_ == 1, "center_point_box must be 0 or 1");
}

int NonMaxSuppression::flags() const {
  return centered_ != 0 ? NMS_CENTERED : NMS_MAY_FLIP;
}

void NonMaxSuppression::define(Definition& op) const {
  const Input boxes = op.input("boxes", kFloats, {.rank = 3});
  const Input scores = op.input("scores", kFloats, {.rank = 3});
  const Input limit = op.scalar("max_output_boxes_per_class", kInt64, true);
  const Input iou = op.scalar("iou_threshold", kFloat32, true);
  const Input threshold = op.scalar("score_threshold", kFloat32, true);

  const Expr count = boxes.dim(1);
  const Expr classes = scores.dim(1);
  op.require(equal(boxes.dim(2), 4) * equal(scores.dim(0), boxes.dim(0)) * equal(scores.dim(2), count),
             "boxes must be [batch, count, 4] and scores [batch, classes, count]");
  const Expr most = limit ? max(min(limit.value(), count), 0) : op.constant(0);
  const Expr groups = scores.dim(0) * classes * less(0, most);
  // Without a quota every score could give a row, but a box is seldom kept in several classes.
  const Expr room = min(groups * most, max(op.room(), max(scores.dim(0) * count, 1 << 16)));
  const Output selected = op.output("selected_indices", kInt64, {op.dataDependentSize(room), 3});
  op.fault("iou_threshold must be from 0 to 1");
  op.native<&NonMaxSuppression::runOnCpu>(
      {.workspace = NmsLayout<Expr>(groups, count, most, room, op.workers()).bytes, .values = {groups, most}});

  const Arg iouOrZero = iou ? Arg(iou) : Arg(0.0F);
  declareSelection(op, {boxes, scores, boxes, groups, classes, count, op.constant(1), op.constant(flags()), most, -1,
                        static_cast<bool>(threshold), threshold ? Arg(threshold) : Arg(0.0F), iouOrZero});
  op.launch("nmsCount", {.block = {NMS_BLOCK}}, {Arg::workspace(), Arg::report(), Arg::int32(groups), iouOrZero});
  op.launch("nmsWriteIndices", {.grid = {groups}, .block = {NMS_BLOCK}},
            {Arg::workspace(), selected, Arg::int32(classes), Arg::int32(count), Arg::int32(most)});
}

void NonMaxSuppression::runOnCpu(const Call& call) const {
  const auto scalar = [&](size_t input) {
    return call.input(input) ? std::optional(*call.input(input).data<float>()) : std::nullopt;
  };
  const float iou = scalar(3).value_or(0);
  if (isValidIou(iou) == 0) return call.fault(NMS_FAULT_IOU);
  const TensorView boxes = call.input(0);
  const int64_t groups = call.value(0);
  const int64_t classes = call.input(1).dim(1);
  const Candidates from{boxes.data(), nullptr, 0, static_cast<int>(boxes.type()), static_cast<int>(boxes.dim(1)), 1,
                        flags()};
  const NmsSelection selection(call, {from, groups, classes, call.value(1), -1, scalar(4), iou}, call.output(0).dim(0));
  call.setSize(0, selection.size());
  if (selection.size() > call.output(0).dim(0)) return;

  auto* row = call.output(0).data<int64_t>();
  for (int64_t group = 0; group < groups; ++group) {
    const auto [image, category] = std::div(group, classes);
    for (const uint32_t index : selection[group]) {
      *row++ = image;
      *row++ = category;
      *row++ = index;
    }
  }
}

}  // namespace ferrule::ops
