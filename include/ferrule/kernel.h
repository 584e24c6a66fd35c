/// The prelude of portable kernels: one source then compiles as CUDA C++, as OpenCL C and, with kernel_cpu.h, as C++.
/// Ferrule puts this text in front of every kernel. Other C++ may include it too, to share scalar DEVICE_FUNCTIONs.
#ifndef FERRULE_KERNEL_H_
#define FERRULE_KERNEL_H_

// The element types that loadFloat and storeFloat take, numbered as in abi.h.
#define TYPE_FLOAT32 1
#define TYPE_FLOAT16 10
#define TYPE_BFLOAT16 16

#if defined(__cplusplus) && !defined(__CUDACC__) && !defined(FERRULE_CPU_KERNELS)
#include <math.h>  // Unlike <cmath>, it has the overloads for float outside `std`, where kernels find them.
#endif

#if defined(__OPENCL_VERSION__)

typedef long Int64;
typedef ulong UInt64;
typedef uint UInt32;
typedef ushort UInt16;
typedef uchar UInt8;

#define KERNEL __kernel void
#define DEVICE_FUNCTION static inline
#define GLOBAL __global
#define CONSTANT __constant
#define SHARED __local
#define IN_SHARED __local
#define DYNAMIC_SHARED , __local UInt64* dynamicShared

#define threadIndex(axis) ((int)get_local_id(axis))
#define blockIndex(axis) ((int)get_group_id(axis))
#define blockSize(axis) ((int)get_local_size(axis))
#define gridSize(axis) ((int)get_num_groups(axis))
#define syncBlock() barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE)

#define atomicAddInt atomic_add
#define atomicMinInt atomic_min
#define atomicMaxInt atomic_max
#define atomicOrInt atomic_or
#define atomicCompareSwapInt atomic_cmpxchg

#define floatBits as_uint
#define floatFromBits as_float
#define loadHalf(data, index) vload_half(index, (const GLOBAL half*)(data))
#define storeHalf(data, index, value) vstore_half_rte(value, index, (GLOBAL half*)(data))

DEVICE_FUNCTION float roundedProduct(float a, float b) {
#pragma OPENCL FP_CONTRACT OFF
  return a * b;
}

#elif defined(__CUDACC__)

typedef long long Int64;
typedef unsigned long long UInt64;
typedef unsigned int UInt32;
typedef unsigned short UInt16;
typedef unsigned char UInt8;

#define KERNEL extern "C" __global__ void
#define DEVICE_FUNCTION static __device__ inline
#define GLOBAL
#define CONSTANT static __device__ const
#define SHARED __shared__
#define IN_SHARED
#define DYNAMIC_SHARED
extern __shared__ UInt64 dynamicShared[];

#define FERRULE_AXIS(vector, axis) ((int)((axis) == 0 ? (vector).x : (axis) == 1 ? (vector).y : (vector).z))
#define threadIndex(axis) FERRULE_AXIS(threadIdx, axis)
#define blockIndex(axis) FERRULE_AXIS(blockIdx, axis)
#define blockSize(axis) FERRULE_AXIS(blockDim, axis)
#define gridSize(axis) FERRULE_AXIS(gridDim, axis)
#define syncBlock() __syncthreads()

#define atomicAddInt atomicAdd
#define atomicMinInt atomicMin
#define atomicMaxInt atomicMax
#define atomicOrInt atomicOr
#define atomicCompareSwapInt atomicCAS

#define floatBits __float_as_uint
#define floatFromBits __uint_as_float
#define roundedProduct __fmul_rn

// PTX converts halves itself, so NVRTC needs no header.
DEVICE_FUNCTION float loadHalf(const void* data, Int64 index) {
  float value;
  asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(((const UInt16*)data)[index]));
  return value;
}

DEVICE_FUNCTION void storeHalf(void* data, Int64 index, float value) {
  UInt16 bits;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  ((UInt16*)data)[index] = bits;
}

#else

#ifndef FERRULE_CPU_KERNELS
#include <cstdint>
#endif

using Int64 = int64_t;
using UInt64 = uint64_t;
using UInt32 = uint32_t;
using UInt16 = uint16_t;
using UInt8 = uint8_t;

#define DEVICE_FUNCTION inline
#define CONSTANT static const
#define GLOBAL

inline UInt32 floatBits(float value) {
  return __builtin_bit_cast(UInt32, value);
}

inline float floatFromBits(UInt32 bits) {
  return __builtin_bit_cast(float, bits);
}

/// Never fused with an addition, given -ffp-contract=off, which `ferrule_add_plugin` sets.
inline float roundedProduct(float a, float b) {
  return a * b;
}

// Compilers for Arm and x86 have no half-precision type in common, and without F16C theirs is a library's call.
inline float loadHalf(const void* data, Int64 index) {
  const UInt32 bits = static_cast<const UInt16*>(data)[index];
  const UInt32 magnitude = (bits & 0x7FFF) << 13;
  const UInt32 finite = floatBits(floatFromBits(magnitude) * 0x1p112F);
  return floatFromBits((bits & 0x8000) << 16 | ((bits & 0x7C00) == 0x7C00 ? magnitude | 0x7F800000 : finite));
}

inline void storeHalf(void* data, Int64 index, float value) {
  const UInt32 bits = floatBits(value) & 0x7FFFFFFF;
  // Below the least normal half, adding 0.5 leaves the result in the low bits, rounded by the hardware.
  const UInt32 half = bits > 0x7F800000    ? 0x7E00
                      : bits >= 0x477FF000 ? 0x7C00
                      : bits < 0x38800000  ? floatBits(floatFromBits(bits) + 0.5F) - floatBits(0.5F)
                                           : (bits - 0x38000000 + 0xFFF + (bits >> 13 & 1)) >> 13;
  static_cast<UInt16*>(data)[index] = static_cast<UInt16>((floatBits(value) >> 16 & 0x8000) | half);
}

#endif

// OpenCL has these itself.
#if defined(__CUDACC__) || defined(FERRULE_CPU_KERNELS)
#define INFINITY floatFromBits(0x7F800000)
#define NAN floatFromBits(0x7FC00000)
#define FLT_MAX 3.402823466e38F
#define FLT_MIN 1.175494351e-38F
#define FLT_EPSILON 1.192092896e-7F
#define INT_MAX 2147483647
#define INT_MIN (-INT_MAX - 1)
#define M_PI_F 3.141592654F
#endif

DEVICE_FUNCTION float loadFloat(const GLOBAL void* data, Int64 index, int type) {
  if (type == TYPE_FLOAT32) return ((const GLOBAL float*)data)[index];
  if (type == TYPE_FLOAT16) return loadHalf(data, index);
  return floatFromBits((UInt32)((const GLOBAL UInt16*)data)[index] << 16);
}

/// Rounds to the nearest, ties to even.
DEVICE_FUNCTION void storeFloat(GLOBAL void* data, Int64 index, int type, float value) {
  if (type == TYPE_FLOAT32) {
    ((GLOBAL float*)data)[index] = value;
  } else if (type == TYPE_FLOAT16) {
    storeHalf(data, index, value);
  } else {
    const UInt32 bits = floatBits(value);
    ((GLOBAL UInt16*)data)[index] = (UInt16)(value != value ? 0x7FC0 : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
  }
}

#if defined(__OPENCL_VERSION__) || defined(__CUDACC__) || defined(FERRULE_CPU_KERNELS)

#ifndef globalIndex
#define globalIndex(axis) ((Int64)blockIndex(axis) * blockSize(axis) + threadIndex(axis))
#endif

/// Keeps the first fault. The host raises it at the next synchronization.
DEVICE_FUNCTION void reportFault(GLOBAL Int64* report, int code, Int64 detail) {
  if (atomicCompareSwapInt((GLOBAL int*)report, 0, code) == 0) report[1] = detail;
}

DEVICE_FUNCTION void reportSize(GLOBAL Int64* report, int index, Int64 size) {
  report[2 + index] = size;
}

// Every thread of a one-dimensional block must call these. `scratch` has an element for each thread.

DEVICE_FUNCTION float ferruleReduce(float value, IN_SHARED float* scratch, int isSum) {
  const int thread = threadIndex(0);
  scratch[thread] = value;
#ifdef FERRULE_CPU_KERNELS
  // The first thread to pass the barrier takes the steps that the others would, so one barrier is enough.
  SHARED float result;
  syncBlock();
  const int leads = ferruleThread.launch->leads;
  for (int live = blockSize(0); leads && live > 1; live = (live + 1) / 2) {
    const float* upper = scratch + (live + 1) / 2;
    for (int i = 0; i < live / 2; ++i) scratch[i] = isSum ? scratch[i] + upper[i] : fmax(scratch[i], upper[i]);
  }
  if (leads) result = scratch[0];
#else
  for (int live = blockSize(0); live > 1; live = (live + 1) / 2) {
    syncBlock();
    const int other = thread + (live + 1) / 2;
    if (other < live)
      scratch[thread] = isSum ? scratch[thread] + scratch[other] : fmax(scratch[thread], scratch[other]);
  }
  syncBlock();
  const float result = scratch[0];
  syncBlock();
#endif
  return result;
}

#define blockSum(value, scratch) ferruleReduce(value, scratch, 1)
#define blockMax(value, scratch) ferruleReduce(value, scratch, 0)

/// The sum of `value` over this thread and those before it. Each thread's sum stays in `scratch`.
DEVICE_FUNCTION Int64 blockRunningSum(Int64 value, IN_SHARED Int64* scratch) {
  const int thread = threadIndex(0);
  syncBlock();
  scratch[thread] = value;
  for (int step = 1; step < blockSize(0); step *= 2) {
    syncBlock();
    value += thread >= step ? scratch[thread - step] : 0;
    syncBlock();
    scratch[thread] = value;
  }
  syncBlock();
  return value;
}

#endif

#endif  // FERRULE_KERNEL_H_
