/// Loads of four consecutive elements in one instruction, for portable kernels.
#pragma once

#include <ferrule/kernel.h>

struct __attribute__((aligned(16))) FourFloats {
  float at[4];
};

struct __attribute__((aligned(8))) FourHalves {
  UInt16 at[4];
};

DEVICE_FUNCTION int isAlignedForFours(const GLOBAL void* data) {
  return (size_t)data % 16 == 0;
}

/// `data` is aligned for fours, and `index` is a multiple of 4.
DEVICE_FUNCTION struct FourFloats loadFour(const GLOBAL void* data, Int64 index, int type) {
  if (type == TYPE_FLOAT32) return *(const GLOBAL struct FourFloats*)((const GLOBAL float*)data + index);
  const struct FourHalves halves = *(const GLOBAL struct FourHalves*)((const GLOBAL UInt16*)data + index);
  struct FourFloats four;
  for (int i = 0; i < 4; ++i) {
#if defined(__OPENCL_VERSION__)
    const float widened = vload_half(i, (const half*)halves.at);  // loadHalf reads only global memory.
#else
    const float widened = loadHalf(halves.at, i);
#endif
    four.at[i] = type == TYPE_FLOAT16 ? widened : floatFromBits((UInt32)halves.at[i] << 16);
  }
  return four;
}
