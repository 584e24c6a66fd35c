/// C++ may include this too.
#pragma once

#include <ferrule/kernel.h>

#define KEY_OF_NAN 0xFFFFFFFFU

/// A number that has the float's place in the order. The two zeros are equal, and NaN is above all.
DEVICE_FUNCTION UInt32 keyOfFloat(float value) {
  const UInt32 bits = floatBits(value + 0.0F);
  return value != value ? KEY_OF_NAN : bits ^ ((0 - (bits >> 31)) | 0x80000000U);
}
