/// The operators that move or rename elements.
#pragma once

#include <algorithm>
#include <numeric>

#include "elementwise.hpp"
#include "layout.kernel.h"

namespace ferrule::portable {

inline void reshape(Definition& op, const Input& x, const Dims& dims) {
  op.require(equal(productOf(op, dims), x.count()), "the new shape has another number of elements");
  op.outputInPlace("y", x, dims);
  op.kernels(kLayoutKernels);
}

inline std::vector<int64_t> constantList(Definition& op, const char* name, bool optional = false) {
  const Input list = op.input(name, kInt64, {.rank = 1, .optional = optional});
  if (!list) return {};
  if (!list.constant()) throw std::invalid_argument(std::string("its input ") + name + " must be a constant");
  return {list.constant().data<int64_t>(), list.constant().data<int64_t>() + list.constant().count()};
}

struct Identity : Portable {
  static constexpr const char* kName = "Identity";

  void define(Definition& op) const {
    const Input x = floatInput(op, "x");
    reshape(op, x, x.shape());
  }
};

struct Reshape : Portable {
  static constexpr const char* kName = "Reshape";
  static constexpr const char* kVersion = "5";
  int64_t allowZero = 0;

  void fields(FieldList& field) { field("allowzero", allowZero); }

  void define(Definition& op) const {
    const Input x = floatInput(op, "data");
    const std::vector<int64_t> shape = constantList(op, "shape");
    require(std::ranges::count(shape, -1) <= 1, "its shape may have only one -1");
    Dims dims;
    for (const int64_t dim : shape)
      dims.push_back(dim == 0 && allowZero == 0 ? x.dim(static_cast<int>(dims.size()))
                                                : op.constant(dim == -1 ? 1 : dim));
    if (const auto open = std::ranges::find(shape, -1); open != shape.end())
      dims[open - shape.begin()] = x.count() / max(productOf(op, dims), 1);
    reshape(op, x, dims);
  }
};

struct Flatten : Portable {
  static constexpr const char* kName = "Flatten";
  int64_t axis = 1;

  void fields(FieldList& field) { field("axis", axis); }

  void define(Definition& op) const {
    const Input x = floatInput(op, "x");
    const Dims dims = x.shape();
    const int cut = axisOf(axis, x.rank(), x.rank() + 1);
    reshape(op, x, {productOf(op, std::span(dims).first(cut)), productOf(op, std::span(dims).subspan(cut))});
  }
};

struct Transpose : Portable {
  static constexpr const char* kName = "Transpose";
  std::vector<int64_t> perm;

  void fields(FieldList& field) { field("perm", perm); }

  void define(Definition& op) const {
    const Input x = floatInput(op, "x");
    std::vector<int64_t> reversed(x.rank());
    std::iota(reversed.rbegin(), reversed.rend(), 0);
    require(perm.empty() || std::ranges::is_permutation(perm, reversed), "perm must name each axis once");
    const Dims own = stridesOf(op, x.shape());
    Dims dims;
    Dims strides;
    for (const int64_t axis : perm.empty() ? reversed : perm) {
      dims.push_back(x.dim(static_cast<int>(axis)));
      strides.push_back(own[axis]);
    }
    std::vector<Arg> args{x, op.output("y", kFloat32, dims)};
    appendAxes(args, dims, 1);
    appendAxes(args, strides, 0);
    op.kernels(kLayoutKernels);
    launchEach(op, "gatherStrided", x.count(), args);
  }
};

struct Concat : Portable {
  static constexpr const char* kName = "Concat";
  int64_t axis = 0;

  void fields(FieldList& field) { field.required("axis", axis); }

  void define(Definition& op) const {
    std::vector<Input> parts{floatInput(op, "x")};
    Dims dims = parts[0].shape();
    const int joined = axisOf(axis, parts[0].rank());
    while (parts.size() < op.inputCount()) {
      const Input& part = parts.emplace_back(floatInput(op, "x", {.rank = parts[0].rank()}));
      for (int each = 0; each < part.rank(); ++each) {
        if (each != joined) op.require(equal(part.dim(each), dims[each]), "its inputs differ in another axis");
      }
      dims[joined] = dims[joined] + part.dim(joined);
    }
    op.require(less(productOf(op, dims), INT32_MAX), "its output must have fewer than 2^31 elements");
    const Output y = op.output("y", kFloat32, dims);
    const Expr inner = productOf(op, std::span(dims).subspan(joined + 1));
    op.kernels(kLayoutKernels);
    for (Expr start = op.constant(0); const Input& part : parts) {
      const Expr width = part.dim(joined) * inner;
      launchEach(op, "scatterRows", part.count(),
                 {part, y, Arg::int32(width), Arg::int32(start), Arg::int32(dims[joined] * inner)});
      start = start + width;
    }
  }
};

}  // namespace ferrule::portable
