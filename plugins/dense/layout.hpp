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

/// It does not train, so it changes nothing.
struct Dropout : Portable {
  static constexpr const char* kName = "Dropout";
  static constexpr const char* kVersion = "7";
  float ratio = 0.5F;
  int64_t seed = 0;

  void fields(FieldList& field) {
    field("ratio", ratio);
    field("seed", seed);
  }

  void define(Definition& op) const {
    const Input x = floatInput(op, "x");
    op.scalar("ratio", kFloat32, true);
    const Input trains = op.scalar("training_mode", kInt64, true);
    require(!trains || (trains.constant() && *trains.constant().data<uint8_t>() == 0), "it does not train");
    reshape(op, x, x.shape());
  }
};

/// Its axes are an attribute before opset 13, and an input from then on.
template <bool Removes>
struct Squeeze : Portable {
  static constexpr const char* kName = Removes ? "Squeeze" : "Unsqueeze";
  std::vector<int64_t> axes;

  void fields(FieldList& field) { field("axes", axes); }

  void define(Definition& op) const {
    const Input x = floatInput(op, "data");
    std::vector<int64_t> chosen = constantList(op, "axes", true);
    if (chosen.empty()) chosen = axes;
    require(!chosen.empty(), "it must name its axes");
    for (int64_t& axis : chosen) axis = axisOf(axis, x.rank() + (Removes ? 0 : static_cast<int>(chosen.size())));
    std::ranges::sort(chosen);
    require(std::ranges::adjacent_find(chosen) == chosen.end(), "it names an axis twice");
    Dims dims = x.shape();
    for (int64_t done = 0; const int64_t axis : chosen)
      Removes ? dims.erase(dims.begin() + axis - done++) : dims.insert(dims.begin() + axis, op.constant(1));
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
    requireIndexable(op, productOf(op, dims));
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
