/// Reads and writes elements whose type or size is a kernel's argument. C++ may include it too.
#pragma once

#include <ferrule/kernel.h>

// The types that kernel.h leaves out, numbered as in abi.h.
#define TYPE_UINT8 2
#define TYPE_INT8 3
#define TYPE_UINT16 4
#define TYPE_INT16 5
#define TYPE_INT32 6
#define TYPE_INT64 7
#define TYPE_BOOL 9
#define TYPE_UINT32 12
#define TYPE_UINT64 13

#define TOP_BIT ((UInt64)1 << 63)

DEVICE_FUNCTION int isFloatType(int type) {
  return type == TYPE_FLOAT32 || type == TYPE_FLOAT16 || type == TYPE_BFLOAT16;
}

DEVICE_FUNCTION int isSignedType(int type) {
  return type == TYPE_INT8 || type == TYPE_INT16 || type == TYPE_INT32 || type == TYPE_INT64;
}

/// In bytes, of an integer type or bool.
DEVICE_FUNCTION int sizeOfInteger(int type) {
  if (type == TYPE_INT64 || type == TYPE_UINT64) return 8;
  if (type == TYPE_INT32 || type == TYPE_UINT32) return 4;
  return type == TYPE_INT16 || type == TYPE_UINT16 ? 2 : 1;
}

DEVICE_FUNCTION UInt64 loadBits(const GLOBAL void* data, int index, int size) {
  if (size == 4) return ((const GLOBAL UInt32*)data)[index];
  if (size == 8) return ((const GLOBAL UInt64*)data)[index];
  if (size == 2) return ((const GLOBAL UInt16*)data)[index];
  return ((const GLOBAL UInt8*)data)[index];
}

DEVICE_FUNCTION void storeBits(GLOBAL void* data, int index, int size, UInt64 bits) {
  if (size == 4) {
    ((GLOBAL UInt32*)data)[index] = (UInt32)bits;
  } else if (size == 8) {
    ((GLOBAL UInt64*)data)[index] = bits;
  } else if (size == 2) {
    ((GLOBAL UInt16*)data)[index] = (UInt16)bits;
  } else {
    ((GLOBAL UInt8*)data)[index] = (UInt8)bits;
  }
}

/// A uint64 from 2^63 on comes out negative, with the same bits.
DEVICE_FUNCTION Int64 loadInteger(const GLOBAL void* data, int index, int type) {
  const int size = sizeOfInteger(type);
  const UInt64 bits = loadBits(data, index, size);
  if (type == TYPE_BOOL) return bits != 0 ? 1 : 0;
  const UInt64 signBit = isSignedType(type) ? (UInt64)1 << (8 * size - 1) : 0;
  return (Int64)((bits ^ signBit) - signBit);
}

/// Drops the bits that the type has no room for.
DEVICE_FUNCTION void storeInteger(GLOBAL void* data, int index, int type, Int64 value) {
  storeBits(data, index, sizeOfInteger(type), type == TYPE_BOOL && value != 0 ? 1 : (UInt64)value);
}

/// Of what `loadInteger` gave.
DEVICE_FUNCTION int isLessInteger(Int64 a, Int64 b, int type) {
  return type == TYPE_UINT64 ? (UInt64)a < (UInt64)b : a < b;
}

DEVICE_FUNCTION float integerToFloat(Int64 value, int type) {
  return type == TYPE_UINT64 ? (float)(UInt64)value : (float)value;
}

/// Rounds towards zero. C leaves a value that is out of range undefined; this gives what x86 does, on every device.
DEVICE_FUNCTION Int64 floatToInteger(float value, int type) {
  if (type == TYPE_BOOL) return value != 0 ? 1 : 0;
  if (type == TYPE_UINT64 && value >= 0x1p63F) return value < 0x1p64F ? (Int64)(UInt64)value : 0;
  if (type == TYPE_UINT32 || sizeOfInteger(type) == 8) return fabs(value) < 0x1p63F ? (Int64)value : (Int64)TOP_BIT;
  return fabs(value) < 0x1p31F ? (int)value : -2147483647 - 1;
}
