/// Operators in the domain `test.hosted`, whose inputs, types and shapes are the hardest to describe to another
/// runtime.
#include <ferrule/plugin.hpp>

#include <algorithm>
#include <cstring>

namespace {

using namespace ferrule::plugin;
using ferrule::Expr;

/// y = x * x * `factor`.
struct Square {
  static constexpr const char* kName = "test.hosted::Square";
  float factor = 1;

  void fields(FieldList& field) { field("factor", factor); }

  void define(Definition& op) const {
    op.output("y", kFloat64, op.input("x", kFloat64).shape());
    op.native<&Square::run>();
  }

  void run(const Call& call) const {
    const double* x = call.input(0).data<double>();
    std::transform(x, x + call.input(0).count(), x, call.output(0).data<double>(),
                   [&](double a, double b) { return a * b * factor; });
  }
};

struct SquareBackward {
  static constexpr const char* kName = "test.hosted::SquareBackward";
  float factor = 1;

  void fields(FieldList& field) { field("factor", factor); }

  void define(Definition& op) const {
    op.output("dx", kFloat64, op.input("x", kFloat64).shape());
    op.input("dy", kFloat64);
    op.native<&SquareBackward::run>();
  }

  void run(const Call& call) const {
    const double* x = call.input(0).data<double>();
    std::transform(x, x + call.input(0).count(), call.input(1).data<double>(), call.output(0).data<double>(),
                   [&](double a, double b) { return 2 * a * b * factor; });
  }
};

/// Gives its last input and its first, each of a type of its own. It wants four axes, but does not declare that.
struct Swap {
  static constexpr const char* kName = "test.hosted::Swap";

  void define(Definition& op) const {
    const Input a = op.input("a", kFloats);
    op.input("unused", kFloat32, {.optional = true});
    const Input b = op.input("b", {kInt32, kInt64});
    if (b.rank() != 4) throw std::invalid_argument("b must have four axes");
    op.output("b2", b.type(), b.shape());
    op.output("a2", a.type(), a.shape());
    op.native<&Swap::run>();
  }

  void run(const Call& call) const {
    for (const auto& [to, from] : {std::pair(0, 2), std::pair(1, 0)}) {
      const DLTensor& input = call.abi().inputs[from];
      std::memcpy(call.abi().outputs[to].data, input.data, call.input(from).count() * input.dtype.bits / 8);
    }
  }
};

/// Takes any number of inputs, and gives the first element of each.
struct Firsts {
  static constexpr const char* kName = "test.hosted::Firsts";

  void define(Definition& op) const {
    const size_t count = std::max<size_t>(op.inputCount(), 1);
    for (size_t i = 0; i < count; ++i) op.input("x", kFloat32);
    op.output("y", kFloat32, {count});
    op.native<&Firsts::run>();
  }

  void run(const Call& call) const {
    for (int64_t i = 0; i < call.output(0).dim(0); ++i) call.output(0).data<float>()[i] = *call.input(i).data<float>();
  }
};

/// Zeros, in a shape that takes each operation of a formula. Its third output is the number of workers.
struct Formulas {
  static constexpr const char* kName = "test.hosted::Formulas";
  int64_t step = 0;

  void fields(FieldList& field) { field.required("step", step); }

  void setUp(const FerruleHost& /*host*/) const {
    if (step < 2) throw std::invalid_argument("step must be at least 2");
  }

  void define(Definition& op) const {
    const Input x = op.input("x", kFloat32, {.rank = 2});
    const Expr rows = x.dim(0);
    const Expr columns = x.dim(1);
    op.require(less(columns, 100), "x must have fewer than 100 columns");
    op.output("a", kUInt8, {rows, ceilDiv(rows, step) + columns / step, rows * columns % step + 2});
    op.output("b", kUInt8, {max(rows, columns) - min(rows, 2), select(less(rows, columns), rows, 3) + equal(rows, 7)});
    op.output("workers", kInt64, {});
    op.native<&Formulas::run>({.values = {op.workers()}});
  }

  void run(const Call& call) const {
    for (const int i : {0, 1}) std::fill_n(call.output(i).data<uint8_t>(), call.output(i).count(), 0);
    *call.output(2).data<int64_t>() = call.value(0);
  }
};

/// No host can describe it.
struct Picky {
  static constexpr const char* kName = "test.hosted::Picky";
  std::string word;

  void fields(FieldList& field) { field.required("word", word); }
  void define(Definition& /*op*/) const { throw std::invalid_argument("the word is wrong"); }
};

struct Portable : Square {
  static constexpr const char* kName = "ferrule.portable::Square";
};

}  // namespace

FERRULE_PLUGIN_LIBRARY(Square, SquareBackward, Swap, Firsts, Formulas, Picky, Portable)
