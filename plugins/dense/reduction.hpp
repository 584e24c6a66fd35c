/// The operators that sum along an axis: matrix products, global pooling and Softmax.
#pragma once

#include "layout.hpp"
#include "reduction.kernel.h"

namespace ferrule::portable {

struct Gemm : Portable {
  static constexpr const char* kName = "Gemm";
  static constexpr const char* kVersion = "7";
  float alpha = 1;
  float beta = 1;
  int64_t transA = 0;
  int64_t transB = 0;

  void fields(FieldList& field) {
    field("alpha", alpha);
    field("beta", beta);
    field("transA", transA);
    field("transB", transB);
  }

  void define(Definition& op) const {
    const Input a = floatInput(op, "a", {.rank = 2});
    const Input b = floatInput(op, "b", {.rank = 2});
    const Input c = floatInput(op, "c", {.optional = true});
    const Dims shape{a.dim(transA != 0 ? 1 : 0), b.dim(transB != 0 ? 0 : 1)};
    const Expr depth = a.dim(transA != 0 ? 0 : 1);
    op.require(equal(depth, b.dim(transB != 0 ? 1 : 0)), "the matrices' inner dimensions differ");
    require(c.rank() <= 2, "c must have at most two axes");
    Dims added = c.shape();
    added.insert(added.begin(), 2 - c.rank(), op.constant(1));
    for (const int axis : {0, 1})
      op.require(equal(added[axis], 1) + equal(added[axis], shape[axis]), "c does not broadcast to the product");
    const Dims strides = stridesOf(op, added);
    const Output y = op.output("y", kFloat32, shape);
    op.kernels(kReductionKernels);
    launchEach(op, "multiply", shape[0] * shape[1],
               {a, b, c, y, Arg::int32(shape[1]), Arg::int32(depth), transA != 0 ? 1 : 0, transB != 0 ? 1 : 0, alpha,
                beta, Arg::int32(strides[0]), Arg::int32(strides[1])});
  }
};

/// Of any rows with one matrix, as a linear layer has.
struct MatMul : Portable {
  static constexpr const char* kName = "MatMul";

  void define(Definition& op) const {
    const Input a = floatInput(op, "a");
    const Input b = floatInput(op, "b", {.rank = 2});
    op.require(equal(a.dim(-1), b.dim(0)), "the matrices' inner dimensions differ");
    Dims shape = a.shape();
    shape.back() = b.dim(1);
    const Output y = op.output("y", kFloat32, shape);
    op.kernels(kReductionKernels);
    launchEach(op, "multiply", productOf(op, shape),
               {a, b, b, y, Arg::int32(b.dim(1)), Arg::int32(b.dim(0)), 0, 0, 1.0F, 0.0F, 0, 0});
  }
};

/// Over the axes from `first` up to `end`.
inline void reduce(Definition& op, const Input& x, int first, int end, bool keepsAxes, bool isMax) {
  const Dims dims = x.shape();
  Dims shape = dims;
  shape.insert(shape.erase(shape.begin() + first, shape.begin() + end), keepsAxes ? end - first : 0, op.constant(1));
  const Output y = op.output("y", kFloat32, shape);
  op.kernels(kReductionKernels);
  launchEach(op, "reduceAxis", productOf(op, shape),
             {x, y, Arg::int32(productOf(op, std::span(dims).subspan(first, end - first))),
              Arg::int32(productOf(op, std::span(dims).subspan(end))), isMax ? 1 : 0});
}

template <bool IsMax>
struct GlobalPool : Portable {
  static constexpr const char* kName = IsMax ? "GlobalMaxPool" : "GlobalAveragePool";

  void define(Definition& op) const {
    const Input x = floatInput(op, "x");
    require(x.rank() >= 2, "its input needs a batch and channels");
    reduce(op, x, 2, x.rank(), true, IsMax);
  }
};

/// PyTorch's exporter writes global pooling so.
struct ReduceMean : Portable {
  static constexpr const char* kName = "ReduceMean";
  std::vector<int64_t> axes;
  int64_t keepDims = 1;
  int64_t emptyIsNone = 0;

  void fields(FieldList& field) {
    field("axes", axes);
    field("keepdims", keepDims);
    field("noop_with_empty_axes", emptyIsNone);
  }

  void define(Definition& op) const {
    const Input x = floatInput(op, "data");
    std::vector<int64_t> chosen = constantList(op, "axes", true);
    if (chosen.empty()) chosen = axes;
    if (chosen.empty()) return reduce(op, x, 0, emptyIsNone != 0 ? 0 : x.rank(), keepDims != 0, false);
    for (int64_t& axis : chosen) axis = axisOf(axis, x.rank());
    std::ranges::sort(chosen);
    require(std::ranges::adjacent_find(chosen, [](int64_t a, int64_t b) { return b != a + 1; }) == chosen.end(),
            "its axes must be next to each other");
    reduce(op, x, static_cast<int>(chosen.front()), static_cast<int>(chosen.back()) + 1, keepDims != 0, false);
  }
};

/// Before opset 13 it takes all the axes from `axis` on as one.
template <bool TakesOneAxis, bool IsLog>
struct Softmax : Portable {
  static constexpr const char* kName = IsLog ? "LogSoftmax" : "Softmax";
  static constexpr const char* kVersion = TakesOneAxis ? "13" : "1";
  int64_t axis = TakesOneAxis ? -1 : 1;

  void fields(FieldList& field) { field("axis", axis); }

  void define(Definition& op) const {
    const Input x = floatInput(op, "x");
    const Dims dims = x.shape();
    const int first = axisOf(axis, x.rank());
    const int end = TakesOneAxis ? first + 1 : x.rank();
    const Expr inner = productOf(op, std::span(dims).subspan(end));
    const Output y = op.outputInPlace("y", x);
    op.kernels(kReductionKernels);
    launchEach(
        op, "softmax", productOf(op, std::span(dims).first(first)) * inner,
        {y, Arg::int32(productOf(op, std::span(dims).subspan(first, end - first))), Arg::int32(inner), IsLog ? 1 : 0});
  }
};

}  // namespace ferrule::portable
