#include "product/product.hpp"

#include <utility>

#include "common/launch.hpp"
#include "product.kernel.h"

namespace ferrule::dense {
namespace {

/// An operand as a stack of matrices, whose rows and columns are its last two axes.
struct Matrices {
  Dims dims;
  Dims strides;

  /// A vector is one row.
  Matrices(const Definition& op, const Input& input, bool isTransposed)
      : dims(input.shape()), strides(stridesOf(input)) {
    require(!dims.empty(), "it does not multiply scalars");
    if (dims.size() == 1) {
      dims.insert(dims.begin(), op.constant(1));
      strides.insert(strides.begin(), op.constant(0));
    }
    if (isTransposed) {
      std::swap(dims[0], dims[1]);
      std::swap(strides[0], strides[1]);
    }
  }

  Expr rows() const { return dims.end()[-2]; }
  Expr columns() const { return dims.back(); }
  Expr rowStride() const { return strides.end()[-2]; }
  Expr columnStride() const { return strides.back(); }
  Dims stack() const { return {dims.begin(), dims.end() - 2}; }
};

}  // namespace

void Gemm::define(Definition& op) const {
  const Input a = stridedInput(op, "a", kFloat32, {.rank = 2});
  const Input b = stridedInput(op, "b", kFloat32, {.rank = 2});
  const Input c = stridedInput(op, "c", kFloat32, {.optional = true});
  const Matrices left(op, a, transA != 0);
  const Matrices right(op, b, transB != 0);
  require(op, equal(left.columns(), right.rows()), "the matrices' inner dimensions differ");
  const Dims dims{left.rows(), right.columns()};
  const Dims added = strideOver(op, c, dims, "c does not broadcast to the product");
  const Output y = denseOutput(op, "y", kFloat32, dims);

  op.kernels(kProductKernels);
  Launch launch(op, "multiply");
  launch.pass(a, b, c, y, right.columns(), right.rows(), left.rowStride(), left.columnStride(), right.rowStride());
  launch.pass(right.columnStride(), alpha, c ? beta : 0.0F, added[0], added[1]).declare(productOf(op, dims));
}

void MatMul::define(Definition& op) const {
  const Input a = stridedInput(op, "a", kFloat32);
  const Input b = stridedInput(op, "b", kFloat32);
  const Matrices left(op, a, false);
  const Matrices right(op, b, b.rank() == 1);
  require(op, equal(left.columns(), right.rows()), "the matrices' inner dimensions differ");
  Dims dims = broadcast(op, left.stack(), right.stack());
  Dims shape = dims;
  dims.insert(dims.end(), {left.rows(), right.columns()});
  if (a.rank() > 1) shape.push_back(left.rows());
  if (b.rank() > 1) shape.push_back(right.columns());
  const Output y = denseOutput(op, "y", kFloat32, shape);

  op.kernels(kProductKernels);
  // A linear layer is one product, of all the rows.
  const Expr isOneProduct = b.rank() <= 2 ? isDense(op, left.dims, left.strides) : op.constant(0);
  Launch one(op, "multiply");
  one.onlyIf(isOneProduct).pass(a, b, b, y, right.columns(), right.rows(), right.rows(), 1, right.rowStride());
  one.pass(right.columnStride(), 1.0F, 0.0F, 0, 0).declare(productOf(op, dims));

  Dims leftStrides = broadcastStrides(op, left.dims, left.strides, dims.size());
  Dims rightStrides = broadcastStrides(op, right.dims, right.strides, dims.size());
  leftStrides.back() = rightStrides.end()[-2] = op.constant(0);
  Launch stacks(op, "multiplyStacks");
  stacks.onlyIf(1 - isOneProduct).pass(a, b, y, right.rows(), left.columnStride(), right.rowStride());
  stacks.walk(dims).operand(leftStrides).operand(rightStrides).declare();
}

}  // namespace ferrule::dense
