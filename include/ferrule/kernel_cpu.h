/// The prelude of portable kernels on the CPU, and what makes a registry's function of each. It is freestanding C++17
/// for GCC or Clang. Generated sources include it, and put the kernels into its namespace.
#ifndef FERRULE_KERNEL_CPU_H_
#define FERRULE_KERNEL_CPU_H_

#include "cpu_launch.h"

/// Where only one thread ever runs kernels, as on a microcontroller, this may be defined as nothing.
#ifndef FERRULE_PER_THREAD
#define FERRULE_PER_THREAD thread_local
#endif

/// A plugin's kernels are compiled for every x86-64 processor, and again for those with AVX2.
#if defined(FERRULE_CLONE_KERNELS) && defined(__x86_64__) && !defined(__AVX2__) && !defined(__clang__)
#define FERRULE_KERNEL_LOOP __attribute__((flatten, target_clones("avx2", "default")))
#else
#define FERRULE_KERNEL_LOOP __attribute__((flatten))
#endif

#define KERNEL inline void
#define SHARED static FERRULE_PER_THREAD
#define IN_SHARED
#define DYNAMIC_SHARED
#define dynamicShared ((UInt64*)ferruleThread.sharedMem)

#define FERRULE_AXIS(name, axis) \
  ((axis) == 0 ? ferruleThread.name##X : (axis) == 1 ? ferruleThread.name##Y : ferruleThread.name##Z)
#define threadIndex(axis) FERRULE_AXIS(thread, axis)
#define blockIndex(axis) FERRULE_AXIS(block, axis)
#define blockSize(axis) FERRULE_AXIS(threads, axis)
#define gridSize(axis) FERRULE_AXIS(blocks, axis)
#define globalIndex(axis) \
  ((axis) == 0 ? ferruleThread.globalX : (Int64)blockIndex(axis) * blockSize(axis) + threadIndex(axis))

namespace ferrule_kernels {
namespace {

/// Its address is never taken, so the compiler keeps it in registers, and vectorizes the loop over the threads.
FERRULE_PER_THREAD struct {
  int64_t globalX;
  int threadX, threadY, threadZ;
  int blockX, blockY, blockZ;
  int threadsX, threadsY, threadsZ;
  int blocksX, blocksY, blocksZ;
  void* sharedMem;
  FerruleCpuLaunch* launch;
} ferruleThread;

inline void ferruleEnterThread(FerruleCpuLaunch* launch) {
  ferruleThread.launch = launch;
  ferruleThread.threadX = launch->thread[0];
  ferruleThread.globalX = (int64_t)ferruleThread.blockX * ferruleThread.threadsX + launch->thread[0];
  ferruleThread.threadY = launch->thread[1];
  ferruleThread.threadZ = launch->thread[2];
}

inline void syncBlock() {
  FerruleCpuLaunch* const launch = ferruleThread.launch;
  launch->barrier(launch);
  ferruleEnterThread(launch);
}

template <class Change>
int ferruleAtomic(int* place, Change change) {
#if __GCC_ATOMIC_INT_LOCK_FREE == 2
  int old = __atomic_load_n(place, __ATOMIC_RELAXED);
  while (!__atomic_compare_exchange_n(place, &old, change(old), true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
#else  // A Cortex-M0, where one thread runs the kernels.
  const int old = *place;
  *place = change(old);
#endif
  return old;
}

// clang-format off
inline int atomicAddInt(int* place, int value) {
  return ferruleAtomic(place, [=](int old) { return (int)((unsigned)old + (unsigned)value); });
}
inline int atomicMinInt(int* place, int value) { return ferruleAtomic(place, [=](int old) { return value < old ? value : old; }); }
inline int atomicMaxInt(int* place, int value) { return ferruleAtomic(place, [=](int old) { return value > old ? value : old; }); }
inline int atomicOrInt(int* place, int value) { return ferruleAtomic(place, [=](int old) { return old | value; }); }
inline int atomicCompareSwapInt(int* place, int expected, int value) {
  return ferruleAtomic(place, [=](int old) { return old == expected ? value : old; });
}

// The mathematics that OpenCL C and CUDA have in common.
#define FERRULE_MATH_1(name) \
  inline float name(float x) { return __builtin_##name##f(x); } \
  inline double name(double x) { return __builtin_##name(x); }
#define FERRULE_MATH_2(name) \
  inline float name(float x, float y) { return __builtin_##name##f(x, y); } \
  template <class X, class Y> auto name(X x, Y y) { return (decltype(x + y + 0.0F))__builtin_##name(x, y); }
FERRULE_MATH_1(acos) FERRULE_MATH_1(acosh) FERRULE_MATH_1(asin) FERRULE_MATH_1(asinh) FERRULE_MATH_1(atan)
FERRULE_MATH_1(atanh) FERRULE_MATH_1(cbrt) FERRULE_MATH_1(ceil) FERRULE_MATH_1(cos) FERRULE_MATH_1(cosh)
FERRULE_MATH_1(erf) FERRULE_MATH_1(erfc) FERRULE_MATH_1(exp) FERRULE_MATH_1(exp2) FERRULE_MATH_1(expm1)
FERRULE_MATH_1(fabs) FERRULE_MATH_1(floor) FERRULE_MATH_1(lgamma) FERRULE_MATH_1(log) FERRULE_MATH_1(log10)
FERRULE_MATH_1(log1p) FERRULE_MATH_1(log2) FERRULE_MATH_1(rint) FERRULE_MATH_1(round) FERRULE_MATH_1(sin)
FERRULE_MATH_1(sinh) FERRULE_MATH_1(sqrt) FERRULE_MATH_1(tan) FERRULE_MATH_1(tanh) FERRULE_MATH_1(tgamma)
FERRULE_MATH_1(trunc) FERRULE_MATH_2(atan2) FERRULE_MATH_2(copysign) FERRULE_MATH_2(fdim) FERRULE_MATH_2(fmod)
FERRULE_MATH_2(hypot) FERRULE_MATH_2(nextafter) FERRULE_MATH_2(pow) FERRULE_MATH_2(remainder)
#undef FERRULE_MATH_1
#undef FERRULE_MATH_2

inline float fma(float x, float y, float z) { return __builtin_fmaf(x, y, z); }
inline double fma(double x, double y, double z) { return __builtin_fma(x, y, z); }
inline float ldexp(float x, int exponent) { return __builtin_ldexpf(x, exponent); }
template <class X> X rsqrt(X x) { return 1 / sqrt(x); }
template <class X> X abs(X x) { return x < 0 ? -x : x; }
template <class X> int isnan(X x) { return __builtin_isnan(x) != 0; }
template <class X> int isinf(X x) { return __builtin_isinf(x) != 0; }
template <class X> int isfinite(X x) { return __builtin_isfinite(x) != 0; }
template <class X> int signbit(X x) { return __builtin_signbit(x) != 0; }
// The builtins for these are a library's calls, which keep a loop from being vectorized.
template <class X, class Y> auto fmin(X x, Y y) { return y < x || x != x ? y : x; }
template <class X, class Y> auto fmax(X x, Y y) { return y > x || x != x ? y : x; }
template <class X, class Y> auto min(X x, Y y) { return fmin(x, y); }
template <class X, class Y> auto max(X x, Y y) { return fmax(x, y); }
// clang-format on

#define FERRULE_CPU_KERNELS
#include "kernel.h"

template <class T>
struct FerruleParameter {
  static constexpr bool kIsFloat = (T)0.5 != 0;
  static constexpr char kLetter = sizeof(T) == 4 ? (kIsFloat ? 'f' : 'i') : sizeof(T) == 8 && !kIsFloat ? 'l' : '?';
  static T from(TVMValue value) { return kIsFloat ? (T)value.v_float64 : (T)value.v_int64; }
};

template <class T>
struct FerruleParameter<T*> {
  static constexpr char kLetter = 'p';
  static T* from(TVMValue value) { return (T*)value.v_handle; }
};

template <auto Kernel, bool HasBarrier, class Type = decltype(Kernel)>
struct FerruleKernel {
  static constexpr TVMBackendPackedCFunc kFunction = nullptr;
};

template <auto Kernel, bool HasBarrier, class... Params>
struct FerruleKernel<Kernel, HasBarrier, void (*)(Params...)> {
  static int call(TVMValue* args, int* /*typeCodes*/, int count, TVMValue* result, int* resultCode, void* resource) {
    if (resource == nullptr) {
      static constexpr char kSignature[] = {HasBarrier ? 'b' : '-', FerruleParameter<Params>::kLetter..., '\0'};
      result->v_str = kSignature;
      *resultCode = kTVMStr;
      return 0;
    }
    if (count != (int)sizeof...(Params)) return -1;
    unpack((FerruleCpuLaunch*)resource, args);
    return 0;
  }

  static constexpr TVMBackendPackedCFunc kFunction = call;

  template <int... Index>
  static void unpack(FerruleCpuLaunch* launch, [[maybe_unused]] TVMValue* args) {
    if constexpr (sizeof...(Index) < sizeof...(Params)) {
      unpack<Index..., sizeof...(Index)>(launch, args);
    } else {
      run(launch, FerruleParameter<Params>::from(args[Index])...);
    }
  }

  static void run(FerruleCpuLaunch* launch, Params... params) {
    auto& self = ferruleThread;
    self.blocksX = launch->grid[0], self.blocksY = launch->grid[1], self.blocksZ = launch->grid[2];
    self.threadsX = launch->block[0], self.threadsY = launch->block[1], self.threadsZ = launch->block[2];
    self.sharedMem = launch->sharedMem;
    self.blockX = (int)launch->firstBlock, self.blockY = self.blockZ = 0;
    if (launch->firstBlock >= self.blocksX) {
      const Int64 row = launch->firstBlock / self.blocksX;
      self.blockX = (int)(launch->firstBlock % self.blocksX);
      self.blockY = (int)(row % self.blocksY), self.blockZ = (int)(row / self.blocksY);
    }
    ferruleEnterThread(launch);
    if constexpr (HasBarrier) {
      runThread(params...);
    } else {
      runBlocks(launch->endBlock - launch->firstBlock, params...);
    }
  }

  __attribute__((flatten)) static void runThread(Params... params) { Kernel(params...); }

  FERRULE_KERNEL_LOOP static void runBlocks(Int64 count, Params... params) {
    auto& self = ferruleThread;
    const bool isOne = self.launch->barrier != nullptr;
    const int left = self.threadX, top = self.threadY, front = self.threadZ;
    const int right = isOne ? left + 1 : self.threadsX, bottom = isOne ? top + 1 : self.threadsY;
    const int back = isOne ? front + 1 : self.threadsZ;
    for (; count > 0; --count) {
      const Int64 first = (Int64)self.blockX * self.threadsX;
      for (int z = front; z < back; ++z) {
        for (int y = top; y < bottom; ++y) {
          // With the global index as its counter, the compiler splits this loop where a kernel compares that with a
          // count.
          for (Int64 x = first + left; x < first + right; ++x) {
            self.globalX = x, self.threadX = (int)(x - first), self.threadY = y, self.threadZ = z;
            Kernel(params...);
          }
        }
      }
      if (++self.blockX < self.blocksX) continue;
      self.blockX = 0;
      if (++self.blockY == self.blocksY) self.blockY = 0, ++self.blockZ;
    }
  }
};

}  // namespace
}  // namespace ferrule_kernels

#endif  // FERRULE_KERNEL_CPU_H_
