/// What NonMaxSuppression's CPU code and its portable kernels share, so that every device keeps the same boxes.
#pragma once

#include <ferrule/kernel.h>

#define NMS_FAULT_IOU 1
#define NMS_BLOCK 256

struct Box {
  float left;
  float top;
  float right;
  float bottom;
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

/// A box without a positive, finite area overlaps nothing, so it becomes the empty box.
DEVICE_FUNCTION struct Box loadBox(const GLOBAL void* boxes, Int64 index, int type, int isCentered) {
  const float a = loadFloat(boxes, 4 * index, type);
  const float b = loadFloat(boxes, 4 * index + 1, type);
  const float c = loadFloat(boxes, 4 * index + 2, type);
  const float d = loadFloat(boxes, 4 * index + 3, type);
  struct Box box;
  box.left = isCentered ? a - c * 0.5F : smaller(a, c);
  box.top = isCentered ? b - d * 0.5F : smaller(b, d);
  box.right = isCentered ? a + c * 0.5F : larger(a, c);
  box.bottom = isCentered ? b + d * 0.5F : larger(b, d);
  const float area = areaOf(box);
  if (!(box.right > box.left && area > 0 && area <= 3.402823466e38F)) box.left = box.top = box.right = box.bottom = 0;
  return box;
}

DEVICE_FUNCTION int isValidIou(float threshold) {
  return threshold >= 0 && threshold <= 1;
}

/// In ascending order of their keys, candidates go from the highest score down, and among equals from index 0 up.
DEVICE_FUNCTION UInt64 keyOf(float score, UInt32 index) {
  const UInt32 bits = score == 0 ? 0 : floatBits(score);
  return (UInt64)(bits >> 31 ? bits : bits ^ 0x7FFFFFFF) << 32 | index;
}
