/// The inputs and outputs that an operator declares.
#pragma once

#include <ferrule/data_type.hpp>
#include <ferrule/expr.hpp>
#include <ferrule/layout.hpp>
#include <ferrule/plugin/call.hpp>

#include <array>
#include <initializer_list>
#include <optional>
#include <stdexcept>
#include <string>
#include <vector>

namespace ferrule::plugin {

using ferrule::Expr;

/// A set of element types.
struct Types {
  constexpr Types(DataType type) : bits(FERRULE_TYPE_BIT(static_cast<int>(type))) {}
  constexpr Types(std::initializer_list<DataType> types) {
    for (const DataType type : types) bits |= Types(type).bits;
  }
  uint64_t bits = 0;
};

inline constexpr Types kFloats{DataType::kFloat32, DataType::kFloat16, DataType::kBFloat16};

inline constexpr Types kAllTypes{DataType::kFloat32, DataType::kUInt8,   DataType::kInt8,   DataType::kUInt16,
                                 DataType::kInt16,   DataType::kInt32,   DataType::kInt64,  DataType::kBool,
                                 DataType::kFloat16, DataType::kFloat64, DataType::kUInt32, DataType::kUInt64,
                                 DataType::kBFloat16};

/// As `stridedAxes`: all of them.
inline constexpr int kAnyStrides = FERRULE_MAX_RANK;

struct InputOptions {
  int rank = FERRULE_ANY_RANK;
  bool optional = false;
  /// How many leading axes may have any stride. Such an input is read in place, where another would be copied.
  int stridedAxes = 0;
  /// With channels last, every axis has a `stride`, and `stridedAxes` is ignored.
  TensorLayout layout = TensorLayout::kPlanar;
};

/// A declared input. False where an optional one is absent.
class Input {
 public:
  Input(const FerruleInput& input, FerruleExprPool& pool) : input_(input), pool_(&pool) {}

  explicit operator bool() const { return input_.type != 0; }
  DataType type() const { return static_cast<DataType>(input_.type); }
  int rank() const { return input_.rank; }
  /// A negative axis counts from the end.
  Expr dim(int axis) const { return input_.shape[checked(axis)]; }
  /// In elements, of one of the strided axes.
  Expr stride(int axis) const { return input_.strides[checked(axis)]; }
  std::vector<Expr> shape() const { return {input_.shape, input_.shape + input_.rank}; }
  /// An int64 scalar's value.
  Expr value() const { return input_.value; }
  /// The tensor, where it is a constant of the model; otherwise false.
  TensorView constant() const { return TensorView(input_.constant != nullptr ? *input_.constant : kAbsent); }
  const FerruleInput& abi() const { return input_; }

  Expr count() const {
    Expr count = pool_->constant(pool_, 1);
    for (const Expr dim : shape()) count = count * dim;
    return count;
  }

 private:
  static constexpr DLTensor kAbsent{nullptr, {kDLCPU, 0}, -1, {}, nullptr, nullptr, 0};

  int checked(int axis) const {
    if (axis >= -rank() && axis < rank()) return axis < 0 ? axis + rank() : axis;
    throw std::out_of_range("input " + std::to_string(input_.index) + " has no axis " + std::to_string(axis));
  }

  FerruleInput input_;
  FerruleExprPool* pool_;
};

/// An input of a few numbers that stay on the host, such as a shape. False, and empty, where an optional one is absent.
struct ListInput : std::vector<Expr> {
  explicit operator bool() const { return isPresent; }

  bool isPresent = false;
};

/// An output as elements of an input.
struct InputView {
  Input of;
  std::vector<Expr> strides;
  Expr offset = 0;
  Expr when = 1;  ///< Where this is 0, the output is no such view.
};

/// What the host may do with an output to spare copies and memory. The tactics must work where it does none of it.
struct OutputOptions {
  TensorLayout layout = TensorLayout::kPlanar;
  /// Whether the tactics write it with any strides, so that `layout` is only their wish.
  bool strided = false;
  /// Inputs whose memory it may take, if the two have the same type's size, shape and strides.
  std::vector<Input> overwrites = {};
  /// Where every output has one that suits its readers, no tactic is run.
  std::optional<InputView> view = {};
};

struct Output {
  /// In elements, of an output that was declared with options.
  Expr stride(int axis) const { return strides.at(axis < 0 ? axis + rank : axis); }

  int32_t index;
  int32_t rank = 0;
  std::array<const FerruleExpr*, FERRULE_MAX_RANK> strides = {};
};

}  // namespace ferrule::plugin
