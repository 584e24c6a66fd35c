/// The strided copy, which every operator that only moves elements runs where the host takes no view.
#pragma once

#include <optional>

#include "common/tensors.hpp"

namespace ferrule::dense {

/// Where `holds`, a copy's source is dense, and each `width` of its elements go `pitch` after the ones before.
struct CopyOfRows {
  Expr holds;
  Expr width;
  Expr pitch;
};

/// Copies the elements of the shape `dims`, which need be neither tensor's own. Strides and starts are in elements.
struct StridedCopy {
  Input from;
  Output to;
  Dims dims;
  Dims fromStrides;  ///< They may be negative.
  Dims toStrides;
  Expr fromStart = 0;
  Expr toStart = 0;
  TensorLayout layout = TensorLayout::kPlanar;  ///< The order of `dims` in which `to` is likely to lie.
  Expr isNeeded = 1;                            ///< Where this is 0, nothing is copied.
  std::optional<CopyOfRows> rows = {};
};

/// The module of the copy, and of the kernels that fill a tensor.
const FerruleModule& copyKernels();

/// Declares the tactics that make these copies.
void declareCopies(Definition& op, const std::vector<StridedCopy>& copies);
/// Appends the copy to a tactic of `copyKernels`.
void launchCopy(Definition& op, const StridedCopy& copy);
/// The same for filling a dense output with `first`, which grows by `increment` from each element to the next.
void launchFill(Definition& op, const Output& y, DataType type, const Dims& dims, Expr first, Expr increment = 0);

/// Declares an output that is `view` in the shape `dims`, and gives the copy that makes it.
StridedCopy declareView(Definition& op, const InputView& view, const Dims& dims,
                        TensorLayout layout = TensorLayout::kPlanar);

/// Declares an output that equals `x`, in either layout, and its tactics.
void defineIdentity(Definition& op, const Input& x);

}  // namespace ferrule::dense
