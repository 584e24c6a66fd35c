#pragma once

#include <cmath>
#include <string>

#include "common/operator.hpp"

namespace ferrule::dense {

/// `softmax(scale * q * k' + mask) * v`, without ever holding all the scores.
///
/// The builder makes a FusedAttention of two MatMuls and the nodes between them. Its inputs are theirs, so its keys
/// come transposed, and they and the mask broadcast as they do there.
struct Attention : Family {
  enum { kStandard, kFused };
  float scale = INFINITY;  ///< That stands for one over the root of a query's length.
  /// Whether the result's last axis but one comes before the axis of the heads, as the next layer wants it.
  int64_t swapsAxes = 0;

  // ONNX's attributes.
  int64_t isCausal = 0;
  int64_t queryHeads = 0;
  int64_t keyHeads = 0;
  int64_t leftWindow = -1;
  int64_t rightWindow = -1;
  int64_t scoresMode = 0;
  int64_t precision = FERRULE_FLOAT32;
  float cap = 0;

  // A FusedAttention's.
  int64_t keeps = 1;  ///< A mask of bools keeps the scores where it is this. The others become `fill`.
  float fill = -INFINITY;
  int64_t zerosNan = 0;  ///< Whether weights of 0 take the place of a Softmax that is NaN.

  static std::span<const Variant> variants() {
    static constexpr Variant kVariants[] = {{"Attention", "23", kStandard}, {"FusedAttention", "1", kFused}};
    return kVariants;
  }

  void fields(FieldList& field);
  void define(Definition& op) const;

 private:
  struct Node;

  Node declareStandard(Definition& op) const;
  Node declareFused(Definition& op) const;
  int zeroRule() const;
  void runOnCpu(const Call& call) const;
};

}  // namespace ferrule::dense
