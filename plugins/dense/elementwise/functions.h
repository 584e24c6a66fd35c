/// What each elementwise operator does to one element, by its code. C++ may include it too.
///
/// The functions of floats come in groups, by the mathematics that they need, so that an export for a microcontroller
/// links no sine for a Relu.
#pragma once

#include "../common/elements.h"

enum ElementwiseCode {
  // Of one operand, with `alpha` and `beta`: mapPlain.
  kAbs,
  kNeg,
  kSign,
  kReciprocal,
  kSqrt,
  kFloor,
  kCeil,
  kRound,
  kRelu,
  kLeakyRelu,
  kThresholdedRelu,
  kClip,
  kHardSigmoid,
  kHardSwish,
  kSoftsign,
  kIsNan,
  kIsInf,  ///< `alpha` and `beta` are its results for negative and positive infinity.
  kNot,
  // mapExponential.
  kExp,
  kLog,
  kErf,
  kSigmoid,
  kTanh,
  kElu,
  kSelu,
  kCelu,
  kSoftplus,
  kSwish,
  kGelu,
  kGeluByTanh,
  // mapTrigonometric.
  kSin,
  kCos,
  kTan,
  kAsin,
  kAcos,
  kAtan,
  kSinh,
  kCosh,
  kAsinh,
  kAcosh,
  kAtanh,
  // Of two operands: combinePlain.
  kAdd,
  kSub,
  kMul,
  kDiv,
  kMin,
  kMax,
  kScaledSum,  ///< `(a + b) * alpha`, which ends a Mean.
  kPRelu,
  kEqual,
  kLess,
  kLessOrEqual,
  kGreater,
  kGreaterOrEqual,
  kAnd,
  kOr,
  kXor,
  // combinePower.
  kPow,
  kMod,   ///< Has the divisor's sign.
  kFmod,  ///< Has the dividend's.
  // Of three.
  kWhere
};

/// NaN stays NaN, a bound that is NaN is none, and `most` wins over `least`.
DEVICE_FUNCTION float clipped(float x, float least, float most) {
  const float raised = x < least ? least : x;
  return raised > most ? most : raised;
}

DEVICE_FUNCTION float sigmoidOf(float x) {
  return 1 / (1 + exp(-x));
}

// clang-format off
/// A truth is 1 or 0.
DEVICE_FUNCTION float mapPlain(int code, float x, float alpha, float beta) {
  switch (code) {
    case kAbs: return fabs(x);
    case kNeg: return -x;
    case kSign: return x == x ? (float)((x > 0 ? 1 : 0) - (x < 0 ? 1 : 0)) : x;
    case kReciprocal: return 1 / x;
    case kSqrt: return sqrt(x);
    case kFloor: return floor(x);
    case kCeil: return ceil(x);
    case kRound: return rint(x);
    case kRelu: return x < 0 ? 0.0F : x;
    case kLeakyRelu: return x < 0 ? alpha * x : x;
    case kThresholdedRelu: return x > alpha ? x : 0.0F;
    case kClip: return clipped(x, alpha, beta);
    case kHardSigmoid: return clipped(alpha * x + beta, 0, 1);
    case kHardSwish: return x * clipped(x * (1 / 6.0F) + 0.5F, 0, 1);
    case kSoftsign: return x / (1 + fabs(x));
    case kIsNan: return x != x ? 1.0F : 0.0F;
    default: return isinf(x) ? (x < 0 ? alpha : beta) : 0.0F;
  }
}

DEVICE_FUNCTION float mapExponential(int code, float x, float alpha, float beta) {
  switch (code) {
    case kExp: return exp(x);
    case kLog: return log(x);
    case kErf: return erf(x);
    case kSigmoid: return sigmoidOf(x);
    case kTanh: return tanh(x);
    case kElu: return x < 0 ? alpha * expm1(x) : x;
    case kSelu: return beta * (x < 0 ? alpha * expm1(x) : x);
    case kCelu: return x < 0 ? alpha * expm1(x / alpha) : x;
    case kSoftplus: return (x > 0 ? x : 0.0F) + log1p(exp(-fabs(x)));
    case kSwish: return x * sigmoidOf(alpha * x);
    case kGelu: return 0.5F * x * (1 + erf(x * 0.70710678F));
    default: return 0.5F * x * (1 + tanh(0.79788456F * (x + 0.044715F * x * x * x)));
  }
}

DEVICE_FUNCTION float mapTrigonometric(int code, float x) {
  switch (code) {
    case kSin: return sin(x);
    case kCos: return cos(x);
    case kTan: return tan(x);
    case kAsin: return asin(x);
    case kAcos: return acos(x);
    case kAtan: return atan(x);
    case kSinh: return sinh(x);
    case kCosh: return cosh(x);
    case kAsinh: return asinh(x);
    case kAcosh: return acosh(x);
    default: return atanh(x);
  }
}

/// Min and Max give NaN where either operand is.
DEVICE_FUNCTION float combinePlain(int code, float a, float b, float alpha) {
  switch (code) {
    case kAdd: return a + b;
    case kSub: return a - b;
    case kMul: return a * b;
    case kDiv: return a / b;
    case kMin: return b < a || b != b ? b : a;
    case kMax: return b > a || b != b ? b : a;
    case kScaledSum: return (a + b) * alpha;
    case kPRelu: return a > 0 ? a : a * b;
    case kEqual: return a == b ? 1.0F : 0.0F;
    case kLess: return a < b ? 1.0F : 0.0F;
    case kLessOrEqual: return a <= b ? 1.0F : 0.0F;
    case kGreater: return a > b ? 1.0F : 0.0F;
    default: return a >= b ? 1.0F : 0.0F;
  }
}
// clang-format on

DEVICE_FUNCTION float combinePower(int code, float a, float b) {
  if (code == kPow) return b == 2 ? a * a : pow(a, b);
  const float rest = fmod(a, b);
  if (code == kFmod) return rest;
  if (rest == 0) return copysign(0.0F, b);
  return (rest < 0) != (b < 0) ? rest + b : rest;
}
