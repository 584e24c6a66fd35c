/// Collects a portable kernel's arguments, in the forms that walk.h declares.
#pragma once

#include "common/tensors.hpp"

namespace ferrule::dense {

/// A kernel's first parameter is the number of its threads that have work. Every integer is passed as an `int`, unless
/// it comes as an `Arg`.
///
/// The commonest operators have a compact kernel for dense float32 tensors beside their general one, and launch each
/// `onlyIf` it is the one for the strides at hand. An export for a microcontroller holds only what it launches.
class Launch {
 public:
  Launch(Definition& op, const char* kernel);

  template <class... Values>
  Launch& pass(const Values&... values) {
    (add(values), ...);
    return *this;
  }

  /// Where `condition` is 0, nothing is launched.
  Launch& onlyIf(Expr condition);
  /// From here on, passes `FEW_AXES` in place of `AXES`.
  Launch& fewAxes();

  /// Passes `AXES(dim)`, for a thread on each element. Neighbouring threads are neighbours in `layout`.
  Launch& walk(const Dims& dims, TensorLayout layout = TensorLayout::kPlanar);
  /// Passes `AXES` in the walk's order, with `filler` for the axes that it lacks.
  Launch& axes(const Dims& values, int filler = 0);
  /// Passes an `OPERAND` with these strides along the walk's axes.
  Launch& operand(const Dims& strides);
  /// Passes `ROWS`, for a thread on each row, and then an `OPERAND` for each set of strides.
  Launch& rows(const Dims& dims, const Dims& isReduced, const std::vector<Dims>& operands);
  /// Passes `DENSE_ROWS`, for a thread on each row along the axes from `first` up to `end`.
  Launch& denseRows(const Dims& dims, int first, int end);

  /// Declares the launch, with the threads that `walk`, `rows` or `denseRows` asked for.
  void declare();
  void declare(Expr threads);

 private:
  void add(const Input& input);
  void add(const Output& output);
  void add(const Arg& arg);
  void add(Expr value);
  void add(int64_t value);
  void add(int value);
  void add(float value);
  void add(DataType type);

  Definition& op_;
  const char* kernel_;
  std::vector<Arg> args_;
  Dims dims_;
  TensorLayout layout_ = TensorLayout::kPlanar;
  size_t axisCount_ = kMostAxes;
  bool hasRows_ = false;
  Expr condition_;
  Expr farthest_;  ///< The largest offset in any strided input.
};

}  // namespace ferrule::dense
