/// The compact kernels of elementwise.kernel. Their tensors are float32, and dense unless they have strides.
#pragma once

#include "../common/walk.h"
#include "functions.h"

#define COMPACT_MAP int count, const GLOBAL float *x, GLOBAL float *y

KERNEL clipEach(COMPACT_MAP, float least, float most) {
  if (ITEM < count) y[ITEM] = clipped(x[ITEM], least, most);
}

KERNEL leakyReluEach(COMPACT_MAP, float alpha) {
  if (ITEM < count) y[ITEM] = mapPlain(kLeakyRelu, x[ITEM], alpha, 0);
}

/// HardSwish multiplies by its input.
KERNEL hardSigmoidEach(COMPACT_MAP, float alpha, float beta, int timesInput) {
  if (ITEM < count) y[ITEM] = mapPlain(kHardSigmoid, x[ITEM], alpha, beta) * (timesInput ? x[ITEM] : 1.0F);
}

KERNEL sigmoidEach(COMPACT_MAP) {
  if (ITEM < count) y[ITEM] = sigmoidOf(x[ITEM]);
}

KERNEL tanhEach(COMPACT_MAP) {
  if (ITEM < count) y[ITEM] = tanh(x[ITEM]);
}

/// Add, Sub, Mul and Div.
KERNEL arithmetic(int count, int code, const GLOBAL float* a, const GLOBAL float* b, GLOBAL float* y, FEW_AXES(dim),
                  int aStep, FEW_AXES(aStride), int bStep, FEW_AXES(bStride)) {
  if (ITEM >= count) return;
  const float left = a[aStep >= 0 ? ITEM * aStep : offsetOfFew(ITEM, FEW_AXES_OF(dim), FEW_AXES_OF(aStride))];
  const float right = b[bStep >= 0 ? ITEM * bStep : offsetOfFew(ITEM, FEW_AXES_OF(dim), FEW_AXES_OF(bStride))];
  y[ITEM] = code == kAdd ? left + right : code == kMul ? left * right : code == kSub ? left - right : left / right;
}
