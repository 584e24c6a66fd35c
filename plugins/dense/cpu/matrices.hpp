/// The CPU's products of matrices that are not constants, and attention, which is two of them.
#pragma once

#include <cmath>

#include "cpu/convolution.hpp"
#include "cpu/loops.hpp"

namespace ferrule::dense {

/// The first matrix of a stack. Strides are in elements.
struct Matrix {
  void* data = nullptr;
  int64_t rowStride = 0;
  int64_t columnStride = 0;
};

/// `y = a * b` for each element of `stack`, whose tensors are those three. The rows of `y` are contiguous.
struct MatrixProduct {
  StridedLoop stack;
  Matrix y;
  Matrix a;
  Matrix b;
  int64_t rows;
  int64_t depth;
  int64_t columns;
};

/// A worker copies so many rows of a panel of `b` at a time.
inline constexpr int64_t kMostPackedDepth = 512;
inline constexpr int64_t kProductScratch = 4 * kMostPanel * (kMostPackedDepth + 1);

void multiplyMatrices(const plugin::Call& call, const MatrixProduct& work);

/// `y = softmax(scale * q * k' + mask) * v` for each element of `stack`. `q` and `y` have a row for each query, `k` and
/// `v` one for each key, and `mask` a row for each query and a column for each key.
struct AttentionWork {
  enum Tensor : uint8_t { kY, kQ, kK, kV, kMask, kLengths };

  StridedLoop stack;
  Matrix y;
  Matrix q;
  Matrix k;
  Matrix v;
  Matrix mask;  ///< Its data may be null.
  /// Null, or how many of the keys count. The queries are then the last of those.
  const int64_t* lengths = nullptr;
  int64_t queries = 0;
  int64_t keys = 0;
  int64_t depth = 0;
  int64_t valueDepth = 0;
  int64_t firstPosition = 0;  ///< That of the first query among the keys.
  int64_t before = 0;         ///< A query sees so many keys before its own position, and
  int64_t after = 0;          ///< so many after it.
  float scale = 1;
  float cap = 0;    ///< Unless 0, a score becomes `cap * tanh(score / cap)` before it is masked.
  int masking = 0;  ///< A MaskKind.
  float fill = -INFINITY;
  int zeros = 0;  ///< A ZeroRule.
};

/// A worker holds the scores of so many keys at a time.
inline constexpr int64_t kKeysAtOnce = 96;

/// `Number` is a formula or an integer.
template <class Number>
Number attentionScratchFor(Number depth, Number valueDepth) {
  return 4 * kMostPanel * (depth + valueDepth + 3 * kKeysAtOnce + 8);
}

void attend(const plugin::Call& call, const AttentionWork& work);

}  // namespace ferrule::dense
