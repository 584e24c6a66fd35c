#include "product/product.hpp"

#include <optional>
#include <utility>

#include "common/launch.hpp"
#include "cpu/matrices.hpp"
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
  Dims stack() const { return leading(dims, 2); }
  Dims stackStrides(const Definition& op, size_t rank) const {
    return broadcastStrides(op, stack(), leading(strides, 2), rank);
  }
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
  if (!weights || weights.rank() != 2 || weights.count() == 0 || product.alpha != 1) return false;
  if (!product.c) return true;
  const TensorView bias = product.c->constant();
  const int64_t columns = weights.dim(product.transposesB ? 0 : 1);
  return product.beta == 1 && bias && bias.rank() > 0 && bias.count() == columns && bias.dim(-1) == columns;
}

/// Its values are the sizes, the strides of the operands' rows and columns, and the stack.
void multiplyOnCpu(const Call& call) {
  const int64_t* stack = call.abi().values + 7;
  multiplyMatrices(call, {.stack = StridedLoop::read(stack),
                          .y = {call.output(0).data(), call.value(2), 1},
                          .a = {call.input(0).data(), call.value(3), call.value(4)},
                          .b = {call.input(1).data(), call.value(5), call.value(6)},
                          .rows = call.value(0),
                          .depth = call.value(1),
                          .columns = call.value(2)});
}

/// `dims` are those of the stack of results.
void declareForCpu(Definition& op, const Matrices& left, const Matrices& right, const Dims& dims) {
  Dims values{left.rows(),         left.columns(),    right.columns(),     left.rowStride(),
              left.columnStride(), right.rowStride(), right.columnStride()};
  const Dims stack = leading(dims, 2);
  appendLoop(op, values, stack,
             {denseStridesOf(op, dims), left.stackStrides(op, stack.size()), right.stackStrides(op, stack.size())});
  op.native<multiplyOnCpu>({.workspace = op.workers() * kProductScratch, .values = values});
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
    const TensorView weights = b.constant();
    op.native<RunOnCpu>(
        Linear::tactic(op, {leading(left.dims, 1), left.strides, repeated(op, left.dims.size(), 0), left.columnStride(),
                            weights.dim(transposesB ? 1 : 0), weights.dim(transposesB ? 0 : 1)}));
  } else if (alpha == 1 && beta == 0) {
    declareForCpu(op, left, right, dims);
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

void FusedGemm::define(Definition& op) const {
  const Input a = stridedInput(op, "a", kFloat32);
  Product product{a, denseInput(op, "b", kFloat32, {.rank = 2}), false, transB != 0, 1, 1};
  if (const Input c = denseInput(op, "c", kFloat32, {.optional = true})) product.c = c;
  require(a.rank() >= 1 && isLinearLayer(product), "it needs rows, and constant weights");
  const int64_t depth = product.b.constant().dim(transB != 0 ? 1 : 0);
  const int64_t filters = product.b.constant().dim(transB != 0 ? 0 : 1);
  require(op, equal(a.dim(-1), depth), "the matrices' inner dimensions differ");
  Dims dims = a.shape();
  dims.back() = op.constant(filters);
  OutputOptions options;
  if (fused.epilogue.residual != Epilogue::kNoResidual) {
    const Input residual = denseInput(op, "residual", kFloat32);
    require(residual.rank() >= 1, "its residual is a scalar");
    require(op, equal(residual.dim(-1), filters), "its residual has rows of another length");
    dims = broadcast(op, dims, residual.shape());
    options.overwrites = {residual};
  }
  requireIndexable(op, dims);
  op.output("y", kFloat32, dims, options);
  const Dims residualStrides = options.overwrites.empty() ? repeated(op, dims.size(), 0)
                                                          : broadcastStrides(op, options.overwrites[0], dims.size());
  op.native<&FusedGemm::runOnCpu>(Linear::tactic(
      op, {leading(dims, 1), broadcastStrides(op, a, dims.size()), residualStrides, a.stride(-1), depth, filters}));
}

void MatMul::define(Definition& op) const {
  defineProduct<&MatMul::runOnCpu>(op, {stridedInput(op, "a", kFloat32), stridedInput(op, "b", kFloat32)});
}

}  // namespace ferrule::dense
