#pragma once

#include "common/formulas.hpp"
#include "cpu/filters.hpp"

namespace ferrule::dense {

/// The CPU's tactic for a product with a constant matrix, which is a convolution of 1×1. The inputs are the rows, the
/// matrix, and perhaps a constant bias for each column.
class Linear {
 public:
  /// `rowStride` and `columnStride` are those of the last two axes of `a`, after any transposition.
  static TacticOptions tactic(const Definition& op, Expr stacks, Expr stackStride, Expr rows, Expr rowStride,
                              Expr columnStride, int64_t depth);

  void prepare(const Preparation& preparation, bool isTransposed, bool hasBias);
  void restore(void* weights) const { filters_.unpack(static_cast<float*>(weights)); }
  void run(const Call& call) const;

 private:
  PackedFilters filters_;
};

}  // namespace ferrule::dense
