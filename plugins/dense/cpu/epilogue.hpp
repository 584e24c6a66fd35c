/// What a convolution does to its sums before it stores them.
#pragma once

#include <cmath>
#include <cstdint>

namespace ferrule::dense {

/// The result is `scale * g + shift`, where `g` is `curve(slope * x + intercept) + offset`, times `x` if it `isGated`.
/// So Relu is a clamp, HardSwish a gated clamp, SiLU a gated sigmoid, and GELU a gated error function with an offset.
struct Epilogue {
  enum Curve : uint8_t { kNone, kClamp, kSigmoid, kErf, kLeaky };
  /// Where a fourth input is added.
  enum Residual : uint8_t { kNoResidual, kBeforeCurve, kLast };

  bool isPlainClamp() const { return curve == kClamp && slope == 1 && intercept == 0 && offset == 0 && !isGated; }
  bool isScaled() const { return scale != 1 || shift != 0; }

  Curve curve = kNone;
  Residual residual = kNoResidual;
  bool isGated = false;
  float slope = 1;
  float cubic = 0;  ///< Times x³, it is added to a sigmoid's argument, as in GELU's form with tanh.
  float intercept = 0;
  float least = -INFINITY;  ///< Of a clamp; a leaky curve's slope below 0.
  float most = INFINITY;
  float offset = 0;
  float scale = 1;
  float shift = 0;
};

}  // namespace ferrule::dense
