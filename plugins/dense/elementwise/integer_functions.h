/// What the elementwise operators do to integers and bools, which `loadInteger` has widened to 64 bits. They are exact,
/// wrap round on overflow, and never trap. C++ may include it too.
#pragma once

#include "functions.h"

DEVICE_FUNCTION Int64 negated(Int64 x) {
  return (Int64)(0 - (UInt64)x);
}

DEVICE_FUNCTION Int64 wrappedProduct(Int64 a, Int64 b) {
  return (Int64)((UInt64)a * (UInt64)b);
}

/// Of kDiv, kMod and kFmod. A divisor of 0 gives 0.
DEVICE_FUNCTION Int64 divided(int code, Int64 a, Int64 b, int type) {
  if (b == 0) return 0;
  if (type == TYPE_UINT64) return (Int64)(code == kDiv ? (UInt64)a / (UInt64)b : (UInt64)a % (UInt64)b);
  if (b == -1) return code == kDiv ? negated(a) : 0;
  if (code == kDiv) return a / b;
  const Int64 rest = a % b;
  return code == kMod && rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
}

/// A negative exponent gives a fraction, which is cut to 0 unless the base is 1 or -1.
DEVICE_FUNCTION Int64 integerPower(Int64 base, Int64 exponent, int exponentType) {
  if (isLessInteger(exponent, 0, exponentType) && base != 1 && base != -1) return 0;
  Int64 power = 1;
  for (UInt64 bits = (UInt64)exponent; bits != 0; bits >>= 1) {
    if ((bits & 1) != 0) power = wrappedProduct(power, base);
    base = wrappedProduct(base, base);
  }
  return power;
}

// clang-format off
/// Clip is a kMax and then a kMin.
DEVICE_FUNCTION Int64 mapInteger(int code, Int64 x, int type) {
  const int isNegative = isLessInteger(x, 0, type);
  switch (code) {
    case kAbs: return isNegative ? negated(x) : x;
    case kNeg: return negated(x);
    case kSign: return isNegative ? -1 : (x != 0 ? 1 : 0);
    case kRelu: return isNegative ? 0 : x;
    case kNot: return x == 0 ? 1 : 0;
    default: return x;
  }
}

DEVICE_FUNCTION Int64 combineInteger(int code, Int64 a, Int64 b, int type) {
  switch (code) {
    case kAdd: return (Int64)((UInt64)a + (UInt64)b);
    case kSub: return (Int64)((UInt64)a - (UInt64)b);
    case kMul: return wrappedProduct(a, b);
    case kMin: return isLessInteger(b, a, type) ? b : a;
    case kMax: return isLessInteger(a, b, type) ? b : a;
    case kPRelu: return isLessInteger(a, 0, type) ? wrappedProduct(a, b) : a;
    case kEqual: return a == b ? 1 : 0;
    case kLess: return isLessInteger(a, b, type);
    case kLessOrEqual: return 1 - isLessInteger(b, a, type);
    case kGreater: return isLessInteger(b, a, type);
    case kGreaterOrEqual: return 1 - isLessInteger(a, b, type);
    case kAnd: return a & b;
    case kOr: return a | b;
    case kXor: return a ^ b;
    default: return divided(code, a, b, type);
  }
}
// clang-format on
