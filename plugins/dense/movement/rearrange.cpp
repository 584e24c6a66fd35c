#include "movement/rearrange.hpp"

#include <algorithm>
#include <numeric>

#include "movement/copy.hpp"
#include "movement/pad.hpp"

namespace ferrule::dense {

void Transpose::define(Definition& op) const {
  const Input x = stridedInput(op, "x", kAllTypes);
  Ints reversed(x.rank());
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  require(perm.empty() || std::ranges::is_permutation(perm, reversed), "perm must name each axis once");
  Dims dims;
  InputView view{x, {}};
  for (const int64_t axis : perm.empty() ? reversed : perm) {
    dims.push_back(x.dim(static_cast<int>(axis)));
    view.strides.push_back(x.stride(static_cast<int>(axis)));
  }
  declareCopies(op, {declareView(op, view, dims)});
}

void Expand::define(Definition& op) const {
  const Input x = stridedInput(op, "x", kAllTypes);
  const Dims wanted = op.list("shape", kInt64);
  for (const Expr size : wanted) require(op, less(-1, size), "its shape has a negative size");
  const Dims dims = broadcast(op, x.shape(), wanted);
  declareCopies(op, {declareView(op, {x, broadcastStrides(op, x, dims.size())}, dims)});
}

void Tile::define(Definition& op) const {
  const Input x = stridedInput(op, "x", kAllTypes);
  const Dims repeats = op.list("repeats", kInt64);
  require(std::ssize(repeats) == x.rank(), "it needs a number of repeats for each axis");
  Dims dims;
  for (int axis = 0; axis < x.rank(); ++axis) {
    require(op, less(-1, repeats[axis]), "it has a negative number of repeats");
    dims.push_back(x.dim(axis) * repeats[axis]);
  }
  const Output y = stridedOutput(op, "y", x.type(), dims);

  // Each repeated axis is copied as two, of which the outer does not move in the input.
  StridedCopy copy{x, y};
  const auto addAxis = [&](Expr size, Expr fromStride, Expr toStride) {
    copy.dims.push_back(size);
    copy.fromStrides.push_back(fromStride);
    copy.toStrides.push_back(toStride);
  };
  for (int axis = 0; axis < x.rank(); ++axis) {
    if (repeats[axis].constant() != 1) addAxis(repeats[axis], op.constant(0), y.stride(axis) * x.dim(axis));
    addAxis(x.dim(axis), x.stride(axis), y.stride(axis));
  }
  if (copy.dims.size() <= kMostAxes) {
    declareCopies(op, {copy});
  } else {
    declareWrapping(op, x, y, dims);
  }
}

void MoveBlocks::define(Definition& op) const {
  const bool areChannelsInner = choiceOf("mode", mode, {"DCR", "CRD"}) == 0;
  require(blockSize >= 1 && blockSize < 1 << 15, "its blocksize is out of range");
  const Input x = stridedInput(op, "x", kAllTypes, {.rank = 4});
  const bool toSpace = code == kToSpace;
  const Expr side = op.constant(blockSize);
  const Expr area = side * side;
  if (toSpace) {
    require(op, equal(x.dim(1) % area, 0), "its channels do not make whole blocks");
  } else {
    require(op, equal(x.dim(2) % side + x.dim(3) % side, 0), "its pixels do not make whole blocks");
  }
  const Expr channels = toSpace ? x.dim(1) / area : x.dim(1);
  const Expr height = toSpace ? x.dim(2) : x.dim(2) / side;
  const Expr width = toSpace ? x.dim(3) : x.dim(3) / side;
  const Dims shape =
      toSpace ? Dims{x.dim(0), channels, height * side, width * side} : Dims{x.dim(0), channels * area, height, width};
  const Output y = stridedOutput(op, "y", x.type(), shape, {.layout = op.chooseLayout()});

  // Both tensors as [N, channels, height, row in the block, width, column in the block].
  const Dims wide = toSpace ? stridesOf(y) : stridesOf(x);
  const Dims deep = toSpace ? stridesOf(x) : stridesOf(y);
  const Expr perChannel = areChannelsInner ? deep[1] : deep[1] * area;
  const Expr perColumn = areChannelsInner ? deep[1] * channels : deep[1];
  const Dims inSpace{wide[0], wide[1], wide[2] * side, wide[2], wide[3] * side, wide[3]};
  const Dims inDepth{deep[0], perChannel, deep[2], perColumn * side, deep[3], perColumn};
  const Dims dims{x.dim(0), channels, height, side, width, side};
  declareCopies(op, {{x, y, dims, toSpace ? inDepth : inSpace, toSpace ? inSpace : inDepth}});
}

}  // namespace ferrule::dense
