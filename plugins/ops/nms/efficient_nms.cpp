#include "efficient_nms.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "common/require.hpp"
#include "nms_cpu.hpp"
#include "nms_kernels.hpp"

namespace ferrule::ops {
namespace {

using namespace plugin;

enum Value : uint8_t { kGroups, kCount, kLabels, kFlags, kMost };

}  // namespace

void EfficientNms::fields(FieldList& field) {
  field("score_threshold", scoreThreshold_);
  field("iou_threshold", iouThreshold_);
  field("max_output_boxes", rows_);
  field("background_class", background_);
  field("score_activation", isLogit_);
  field("class_agnostic", isAgnostic_);
  field("box_coding", boxCoding_);
}

void EfficientNms::setUp(const FerruleHost& /*host*/) {
  require(!std::isnan(scoreThreshold_), "score_threshold must be a number");
  require(iouThreshold_ > 0, "iou_threshold must be above 0");
  require(rows_ >= 1 && rows_ <= 1 << 29, "max_output_boxes must be from 1 to 2^29");
  require(boxCoding_ == 0 || boxCoding_ == 1, "box_coding must be 0 (corners) or 1 (centre and size)");
  background_ = std::clamp<int64_t>(background_, -1, INT32_MAX);
  const float share = std::clamp(scoreThreshold_, 0.0F, 1.0F);
  const float least = isLogit_ != 0 ? std::log(share / (1 - share)) : scoreThreshold_;
  if (least != -INFINITY) scoreFloor_ = std::nextafter(least, -INFINITY);
  iouFloor_ = std::min(std::nextafter(iouThreshold_, 0.0F), 1.0F);
}

void EfficientNms::define(Definition& op) const {
  const Input boxes = op.input("boxes", kFloats);
  const Input scores = op.input("scores", kFloats);
  const Input anchors = op.input("anchors", boxes.type(), {.rank = 3, .optional = true});
  const char* shapes =
      "boxes must be [batch, count, 4] or [batch, count, classes, 4], and scores [batch, count, classes]";
  const std::vector<Expr> ofBoxes = op.shapeOf(boxes, boxes.rank() == 4 ? 4 : 3, shapes);
  const std::vector<Expr> ofScores = op.shapeOf(scores, scores.rank() == 4 ? 4 : 3, shapes);
  const Expr batch = ofScores[0];
  const Expr places = ofScores[1];
  const Expr labels = ofScores[2];
  const Expr perPlace = boxes.rank() == 4 ? ofBoxes[2] : op.constant(1);
  op.require(equal(ofBoxes[0], batch) * equal(ofBoxes[1], places) * (equal(perPlace, 1) + equal(perPlace, labels)) *
                 equal(ofBoxes.back(), 4) * equal(scores.rank() == 4 ? ofScores[3] : op.constant(1), 1),
             shapes);
  if (anchors) {
    op.require((equal(anchors.dim(0), 1) + equal(anchors.dim(0), batch)) * equal(anchors.dim(1), places) *
                   equal(anchors.dim(2), 4),
               "anchors must be [1, count, 4] or [batch, count, 4]");
  }
  const Output counts = op.output("num_detections", kInt32, {batch, 1});
  const Output keptBoxes = op.output("detection_boxes", boxes.type(), {batch, rows_, 4});
  const Output keptScores = op.output("detection_scores", scores.type(), {batch, rows_});
  const Output classes = op.output("detection_classes", kInt32, {batch, rows_});

  const Expr count = places * labels;
  const Expr most = min(count, rows_);
  const Expr groups = batch * less(0, most);
  const Expr flags = less(1, perPlace) * NMS_BOX_PER_LABEL +
                     (anchors ? less(1, anchors.dim(0)) * NMS_ANCHOR_PER_IMAGE + NMS_ANCHORED : op.constant(0)) +
                     (NMS_MAY_FLIP | (boxCoding_ == 1 ? NMS_CENTERED : 0) | (isAgnostic_ != 0 ? NMS_ANY_LABEL : 0));
  op.native<&EfficientNms::runOnCpu>(
      {.workspace = NmsLayout<Expr>(groups, count, most, groups * most, op.workers()).bytes,
       .values = {groups, count, labels, flags, most}});

  declareSelection(op, {boxes, scores, anchors, groups, op.constant(1), count, labels, flags, most,
                        static_cast<int>(background_), scoreFloor_.has_value(), scoreFloor_.value_or(0), iouFloor_});
  op.launch("nmsWriteDetections", {.grid = {batch}, .block = {NMS_BLOCK}},
            {boxes, anchors, scores, Arg::workspace(), counts, keptBoxes, keptScores, classes, boxes.type(),
             scores.type(), Arg::int32(count), Arg::int32(labels), Arg::int32(flags), isLogit_ != 0 ? 1 : 0,
             Arg::int32(most), static_cast<int>(rows_)});
}

void EfficientNms::runOnCpu(const Call& call) const {
  const auto value = [&](Value which) { return static_cast<int>(call.value(which)); };
  const TensorView boxes = call.input(0);
  const TensorView scores = call.input(1);
  Candidates from{boxes.data(),
                  call.input(2) ? call.input(2).data() : nullptr,
                  0,
                  static_cast<int>(boxes.type()),
                  value(kCount),
                  value(kLabels),
                  value(kFlags)};
  const NmsSelection selection(
      call, {from, value(kGroups), 1, value(kMost), static_cast<int>(background_), scoreFloor_, iouFloor_},
      call.value(kGroups) * call.value(kMost));

  const Detections to{call.output(1).data(), call.output(2).data(), call.output(3).data<int>(),
                      static_cast<int>(scores.type()), isLogit_ != 0 ? 1 : 0};
  for (; from.image < boxes.dim(0); ++from.image) {
    const auto kept = value(kGroups) > 0 ? selection[from.image] : std::span<const uint32_t>();
    call.output(0).data<int32_t>()[from.image] = static_cast<int32_t>(kept.size());
    for (int64_t row = 0; row < rows_; ++row) {
      const int index = row < std::ssize(kept) ? static_cast<int>(kept[row]) : -1;
      writeDetection(&from, scores.data(), index, &to, from.image * rows_ + row);
    }
  }
}

}  // namespace ferrule::ops
