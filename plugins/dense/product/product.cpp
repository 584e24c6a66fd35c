#include "product/product.hpp"

#include <optional>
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
      std::swap(dims.end()[-2], dims.back());
      std::swap(strides.end()[-2], strides.back());
    }
  }

  Expr rows() const { return dims.end()[-2]; }
  Expr columns() const { return dims.back(); }
  Expr rowStride() const { return strides.end()[-2]; }
  Expr columnStride() const { return strides.back(); }
  Dims stack() const { return {dims.begin(), dims.end() - 2}; }
};

/// `alpha * a * b + beta * c`. `c` is not read where `beta` is 0.
struct Product {
  Input a;
  Input b;
  bool transposesA = false;
  bool transposesB = false;
  float alpha = 1;
  float beta = 0;
  std::optional<Input> c = {};
};

/// Whether it is a layer of constant weights, with at most a constant bias for each column.
bool isLinearLayer(const Product& product) {
  const TensorView weights = product.b.constant();
  if (!weights || weights.rank() != 2 || weights.count() == 0 || product.alpha != 1 || product.a.rank() > 3)
    return false;
  if (!product.c) return true;
  const TensorView bias = product.c->constant();
  const int64_t columns = weights.dim(product.transposesB ? 0 : 1);
  return product.beta == 1 && bias && bias.rank() > 0 && bias.count() == columns && bias.dim(-1) == columns;
}

template <auto RunOnCpu>
void defineProduct(Definition& op, const Product& product) {
  const auto& [a, b, transposesA, transposesB, alpha, beta, c] = product;
  const Matrices left(op, a, transposesA && a.rank() > 1);
  const Matrices right(op, b, transposesB || b.rank() == 1);
  require(op, equal(left.columns(), right.rows()), "the matrices' inner dimensions differ");
  Dims dims = broadcast(op, left.stack(), right.stack());
  Dims shape = dims;
  dims.insert(dims.end(), {left.rows(), right.columns()});
  if (a.rank() > 1) shape.push_back(left.rows());
  if (b.rank() > 1) shape.push_back(right.columns());
  const Dims added = c ? strideOver(op, *c, dims, "c does not broadcast to the product") : repeated(op, dims.size(), 0);
  const Output y = denseOutput(op, "y", kFloat32, shape);

  if (isLinearLayer(product)) {
    const bool isStack = left.dims.size() == 3;
    op.native<RunOnCpu>(Linear::tactic(op, isStack ? left.dims[0] : Expr(1), isStack ? left.strides[0] : Expr(0),
                                       left.rows(), left.rowStride(), left.columnStride(),
                                       b.constant().dim(transposesB ? 1 : 0)));
  }
  op.kernels(kProductKernels);
  // A linear layer is one product, of all the rows.
  const bool isLinear = b.rank() <= 2 && (!c || c->rank() <= 1);
  const Expr isOne = dims.size() == 2 ? op.constant(1)
                     : isLinear       ? isDense(op, left.dims, left.strides)
                                      : op.constant(0);
  Launch one(op, "multiply");
  one.onlyIf(isOne).pass(a, b, c.value_or(b), y, alpha, beta, right.rows(), left.columnStride(), right.rowStride());
  one.pass(right.columns(), dims.size() == 2 ? left.rowStride() : left.columns(), right.columnStride());
  one.pass(added.end()[-2], added.back()).declare(productOf(op, dims));

  Dims leftStrides = broadcastStrides(op, left.dims, left.strides, dims.size());
  Dims rightStrides = broadcastStrides(op, right.dims, right.strides, dims.size());
  leftStrides.back() = rightStrides.end()[-2] = op.constant(0);
  Launch stacks(op, "multiplyStacks");
  stacks.onlyIf(1 - isOne).pass(a, b, c.value_or(b), y, alpha, beta, right.rows(), left.columnStride(),
                                right.rowStride());
  stacks.walk(dims).operand(leftStrides).operand(rightStrides).operand(added).declare();
}

}  // namespace

void Gemm::define(Definition& op) const {
  Product product{stridedInput(op, "a", kFloat32), stridedInput(op, "b", kFloat32, {.rank = 2}), transA != 0,
                  transB != 0, alpha};
  if (const Input c = stridedInput(op, "c", kFloat32, {.optional = true})) {
    product.beta = beta;
    product.c = c;
  }
  defineProduct<&Gemm::runOnCpu>(op, product);
}

void MatMul::define(Definition& op) const {
  defineProduct<&MatMul::runOnCpu>(op, {stridedInput(op, "a", kFloat32), stridedInput(op, "b", kFloat32)});
}

}  // namespace ferrule::dense
