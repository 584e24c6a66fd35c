/// What the CPU code and the portable kernels of NMS share, so that every device keeps the same boxes.
///
/// A group is a run of scores whose candidates compete for one quota: a class of an image for NonMaxSuppression, and a
/// whole image for EfficientNMS_TRT, where each box has a score for each of several labels.
#pragma once

#include <ferrule/kernel.h>

#define NMS_FAULT_IOU 1
#define NMS_BLOCK 256
#define NMS_SCORES_PER_THREAD 8

// The flags of a `Candidates`.
#define NMS_CENTERED 1           // Boxes are a centre and a size.
#define NMS_MAY_FLIP 2           // A box whose corners are the wrong way round counts as if they were not.
#define NMS_BOX_PER_LABEL 4      // Each score has its own box.
#define NMS_ANCHORED 8           // Boxes are relative to the anchors.
#define NMS_ANCHOR_PER_IMAGE 16  // Each image has its own anchors.
#define NMS_ANY_LABEL 32         // Boxes suppress those of other labels too.

struct Box {
  float left;
  float top;
  float right;
  float bottom;
};

/// Where the box and the label of a group's score are.
struct Candidates {
  const GLOBAL void* boxes;
  const GLOBAL void* anchors;
  Int64 image;
  int type;
  int count;
  int labels;
  int flags;
};

DEVICE_FUNCTION float smaller(float a, float b) {
  return a < b ? a : b;
}

DEVICE_FUNCTION float larger(float a, float b) {
  return a < b ? b : a;
}

DEVICE_FUNCTION float areaOf(struct Box box) {
  return roundedProduct(box.right - box.left, box.bottom - box.top);
}

DEVICE_FUNCTION struct Box boxAt(const GLOBAL void* boxes, Int64 index, int type) {
  const struct Box box = {loadFloat(boxes, 4 * index, type), loadFloat(boxes, 4 * index + 1, type),
                          loadFloat(boxes, 4 * index + 2, type), loadFloat(boxes, 4 * index + 3, type)};
  return box;
}

DEVICE_FUNCTION struct Box ordered(struct Box box) {
  const struct Box result = {smaller(box.left, box.right), smaller(box.top, box.bottom), larger(box.left, box.right),
                             larger(box.top, box.bottom)};
  return result;
}

/// TensorRT's decoding, which for corners puts even the offsets in order.
DEVICE_FUNCTION struct Box decoded(struct Box box, struct Box anchor, int isCentered) {
  if (isCentered) {
    const struct Box moved = {roundedProduct(box.left, anchor.right) + anchor.left,
                              roundedProduct(box.top, anchor.bottom) + anchor.top, anchor.right * exp(box.right),
                              anchor.bottom * exp(box.bottom)};
    return moved;
  }
  box = ordered(box);
  anchor = ordered(anchor);
  const struct Box sum = {box.left + anchor.left, box.top + anchor.top, box.right + anchor.right,
                          box.bottom + anchor.bottom};
  return sum;
}

DEVICE_FUNCTION struct Box cornersAt(const struct Candidates* from, UInt32 index) {
  const int places = from->count / from->labels;
  const UInt32 place = index / (UInt32)from->labels;
  const Int64 own = from->flags & NMS_BOX_PER_LABEL ? from->image * from->count + index : from->image * places + place;
  struct Box box = boxAt(from->boxes, own, from->type);
  if (from->flags & NMS_ANCHORED) {
    const Int64 anchor = (from->flags & NMS_ANCHOR_PER_IMAGE ? from->image * places : 0) + place;
    box = decoded(box, boxAt(from->anchors, anchor, from->type), from->flags & NMS_CENTERED);
  }
  if (!(from->flags & NMS_CENTERED)) return box;
  const struct Box corners = {box.left - box.right * 0.5F, box.top - box.bottom * 0.5F, box.left + box.right * 0.5F,
                              box.top + box.bottom * 0.5F};
  return corners;
}

/// The box as suppression sees it. One without a positive, finite area overlaps nothing, so it becomes the empty box.
DEVICE_FUNCTION struct Box candidateAt(const struct Candidates* from, UInt32 index) {
  struct Box box = cornersAt(from, index);
  if (from->flags & NMS_MAY_FLIP) box = ordered(box);
  const float area = areaOf(box);
  if (!(box.right > box.left && area > 0 && area <= 3.402823466e38F)) box.left = box.top = box.right = box.bottom = 0;
  return box;
}

/// Only candidates with the same one suppress each other.
DEVICE_FUNCTION int rivalryOf(const struct Candidates* from, UInt32 index) {
  return from->flags & NMS_ANY_LABEL ? 0 : (int)(index % (UInt32)from->labels);
}

DEVICE_FUNCTION int isValidIou(float threshold) {
  return threshold >= 0 && threshold <= 1;
}

/// In ascending order of their keys, candidates go from the highest score down, and among equals from index 0 up.
DEVICE_FUNCTION UInt64 keyOf(float score, UInt32 index) {
  const UInt32 bits = floatBits(score) == 0x80000000U ? 0 : floatBits(score);
  return (UInt64)(bits >> 31 ? bits : bits ^ 0x7FFFFFFF) << 32 | index;
}

/// The outputs of EfficientNMS_TRT that have a row for each detection.
struct Detections {
  GLOBAL void* boxes;
  GLOBAL void* scores;
  GLOBAL int* classes;
  int scoreType;
  int isLogit;
};

/// An `index` of -1 gives a row of zeros.
DEVICE_FUNCTION void writeDetection(const struct Candidates* from, const GLOBAL void* scores, int index,
                                    const struct Detections* to, Int64 row) {
  struct Box box = {0, 0, 0, 0};
  float score = 0;
  if (index >= 0) {
    box = cornersAt(from, (UInt32)index);
    score = loadFloat(scores, from->image * from->count + index, to->scoreType);
    if (to->isLogit) score = 1 / (1 + exp(-score));
  }
  storeFloat(to->boxes, 4 * row, from->type, box.left);
  storeFloat(to->boxes, 4 * row + 1, from->type, box.top);
  storeFloat(to->boxes, 4 * row + 2, from->type, box.right);
  storeFloat(to->boxes, 4 * row + 3, from->type, box.bottom);
  storeFloat(to->scores, row, to->scoreType, score);
  to->classes[row] = index >= 0 ? index % from->labels : 0;
}
