#pragma once

#include "common/tensors.hpp"
#include "cpu/epilogue.hpp"
#include "cpu/filters.hpp"

namespace ferrule::dense {

/// The CPU's tactic for a product with a constant matrix, which is a convolution of 1×1. The inputs are the rows, the
/// matrix, perhaps a constant bias for each column, and the residual if the epilogue has one.
class Linear {
 public:
  struct Node {
    Dims rows;     ///< The axes of the dense result, but for its last.
    Dims strides;  ///< The first input's along those.
    Dims residualStrides;
    Expr columnStride;
    int64_t depth;
    int64_t filters;
  };

  static TacticOptions tactic(const Definition& op, const Node& node);

  void prepare(const Preparation& preparation, bool isTransposed, bool hasBias);
  void restore(void* weights) const { filters_.unpack(static_cast<float*>(weights)); }
  void run(const Call& call, const Epilogue& epilogue = {}) const;

 private:
  PackedFilters filters_;
};

}  // namespace ferrule::dense
