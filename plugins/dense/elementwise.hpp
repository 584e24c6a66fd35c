/// Activations, and arithmetic with broadcasting.
#pragma once

#include <algorithm>
#include <limits>

#include "elementwise.kernel.h"
#include "portable.hpp"

namespace ferrule::portable {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

/// It works in place, which spares a microcontroller's RAM.
inline void activate(Definition& op, const Input& x, const char* kernel, std::vector<Arg> args = {}) {
  args.insert(args.begin(), op.outputInPlace("y", x));
  op.kernels(kElementwiseKernels);
  launchEach(op, kernel, x.count(), args);
}

struct Relu : Portable {
  static constexpr const char* kName = "Relu";
  void define(Definition& op) const { activate(op, floatInput(op, "x"), "clipEach", {0.0F, kInfinity}); }
};

/// Its bounds are attributes before opset 11, and inputs from then on.
struct Clip : Portable {
  static constexpr const char* kName = "Clip";
  float least = std::numeric_limits<float>::lowest();
  float most = std::numeric_limits<float>::max();

  void fields(FieldList& field) {
    field("min", least);
    field("max", most);
  }

  void define(Definition& op) const {
    const Input x = floatInput(op, "x");
    const Input low = op.scalar("min", kFloat32, true);
    const Input high = op.scalar("max", kFloat32, true);
    activate(op, x, "clipEach", {low ? Arg(low) : Arg(least), high ? Arg(high) : Arg(most)});
  }
};

struct LeakyRelu : Portable {
  static constexpr const char* kName = "LeakyRelu";
  float alpha = 0.01F;
  void fields(FieldList& field) { field("alpha", alpha); }
  void define(Definition& op) const { activate(op, floatInput(op, "x"), "leakyReluEach", {alpha}); }
};

struct Sigmoid : Portable {
  static constexpr const char* kName = "Sigmoid";
  void define(Definition& op) const { activate(op, floatInput(op, "x"), "sigmoidEach"); }
};

struct Tanh : Portable {
  static constexpr const char* kName = "Tanh";
  void define(Definition& op) const { activate(op, floatInput(op, "x"), "tanhEach"); }
};

struct HardSigmoid : Portable {
  static constexpr const char* kName = "HardSigmoid";
  float alpha = 0.2F;
  float beta = 0.5F;

  void fields(FieldList& field) {
    field("alpha", alpha);
    field("beta", beta);
  }

  void define(Definition& op) const { activate(op, floatInput(op, "x"), "hardSigmoidEach", {alpha, beta, 0}); }
};

struct HardSwish : Portable {
  static constexpr const char* kName = "HardSwish";
  void define(Definition& op) const { activate(op, floatInput(op, "x"), "hardSigmoidEach", {1 / 6.0F, 0.5F, 1}); }
};

struct BatchNormalization : Portable {
  static constexpr const char* kName = "BatchNormalization";
  float epsilon = 1e-5F;
  float momentum = 0.9F;
  int64_t spatial = 1;
  int64_t trainingMode = 0;

  void fields(FieldList& field) {
    field("epsilon", epsilon);
    field("momentum", momentum);
    field("spatial", spatial);
    field("training_mode", trainingMode);
  }

  void define(Definition& op) const {
    require(spatial == 1 && trainingMode == 0, "it normalizes each channel by given statistics, and does not train");
    const Input x = floatInput(op, "x");
    std::vector<Arg> args;
    for (const char* name : {"scale", "bias", "mean", "variance"}) {
      const Input perChannel = floatInput(op, name, {.rank = 1});
      op.require(equal(perChannel.dim(0), x.dim(1)), "it needs statistics for each channel");
      args.emplace_back(perChannel);
    }
    const Dims dims = x.shape();
    args.insert(args.end(), {epsilon, Arg::int32(dims[1]), Arg::int32(productOf(op, std::span(dims).subspan(2)))});
    activate(op, x, "normalizeEach", args);
  }
};

/// The kernels that walk tensors with any strides take this many axes.
inline constexpr int kWalkedAxes = 6;

/// `values` as the last of kWalkedAxes int arguments.
inline void appendAxes(std::vector<Arg>& args, const Dims& values, int filler) {
  require(values.size() <= kWalkedAxes, "it takes at most 6 axes");
  args.insert(args.end(), kWalkedAxes - values.size(), filler);
  for (const Expr value : values) args.push_back(Arg::int32(value));
}

/// With 0 for an axis of one element, which is then repeated.
inline Dims stridesOf(const Definition& op, const Dims& dims) {
  Dims strides;
  for (size_t axis = 0; axis < dims.size(); ++axis)
    strides.push_back(select(equal(dims[axis], 1), 0, productOf(op, std::span(dims).subspan(axis + 1))));
  return strides;
}

template <char Sign>
struct Arithmetic : Portable {
  static constexpr const char* kName = Sign == '+' ? "Add" : Sign == '-' ? "Sub" : Sign == '*' ? "Mul" : "Div";
  static constexpr const char* kVersion = "7";

  void define(Definition& op) const {
    const Input a = floatInput(op, "a");
    const Input b = floatInput(op, "b");
    Dims dims(std::max(a.rank(), b.rank()));
    for (int back = -1; back >= -std::ssize(dims); --back) {
      const Expr first = -back <= a.rank() ? a.dim(back) : op.constant(1);
      const Expr second = -back <= b.rank() ? b.dim(back) : op.constant(1);
      op.require(equal(first, second) + equal(first, 1) + equal(second, 1), "its inputs' shapes do not broadcast");
      dims.end()[back] = select(equal(first, 1), second, first);
    }
    const Expr count = productOf(op, dims);
    std::vector<Arg> args{a, b, op.output("y", kFloat32, dims), int{Sign},
                          Arg::int32(equal(a.count(), count) * equal(b.count(), count))};
    appendAxes(args, dims, 1);
    appendAxes(args, stridesOf(op, a.shape()), 0);
    appendAxes(args, stridesOf(op, b.shape()), 0);
    op.kernels(kElementwiseKernels);
    launchEach(op, "combine", count, args);
  }
};

}  // namespace ferrule::portable
