/// What attention's definition tells its kernels. C++ may include it too.
#pragma once

enum MaskKind {
  kNoMask,
  kAddedMask,       ///< Of floats.
  kKeepsWhereTrue,  ///< Of bools. The other scores become `fill`.
  kKeepsWhereFalse
};

/// Which queries give all their keys a weight of 0, where Softmax gives NaN.
enum ZeroRule {
  kNeverZero,
  kZeroIfMasked,  ///< Those whose scores are all minus infinity.
  kZeroIfNan
};

#define VALUES_PER_THREAD 32
