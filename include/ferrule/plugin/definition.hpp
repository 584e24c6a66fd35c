/// What an operator declares: its inputs, outputs and tactics.
#pragma once

#include <ferrule/abi.h>

#include <ferrule/data_type.hpp>
#include <ferrule/expr.hpp>
#include <ferrule/launch_params.hpp>
#include <ferrule/plugin/call.hpp>
#include <ferrule/status.hpp>

#include <initializer_list>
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

struct InputOptions {
  int rank = FERRULE_ANY_RANK;
  bool optional = false;
  /// How many leading axes may have any stride. Such an input is read in place, where another would be copied.
  int stridedAxes = 0;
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

struct Output {
  int32_t index;
};

/// A kernel's argument. An `Expr` is an Int64, an `int` or a `DataType` an int, and a `float` a float.
struct Arg {
  Arg(const Input& input) : kind(FERRULE_ARG_INPUT), index(input.abi().index) {}
  Arg(Output output) : kind(FERRULE_ARG_OUTPUT), index(output.index) {}
  Arg(Expr value) : kind(FERRULE_ARG_INT64), expr(value) {}
  Arg(int64_t value) : kind(FERRULE_ARG_INT64), expr(value) {}
  Arg(int value) : kind(FERRULE_ARG_INT32), expr(value) {}
  Arg(DataType type) : Arg(static_cast<int>(type)) {}
  Arg(float value) : kind(FERRULE_ARG_FLOAT32), real(value) {}

  static Arg workspace() { return {FERRULE_ARG_WORKSPACE, {}}; }
  static Arg report() { return {FERRULE_ARG_REPORT, {}}; }
  /// A shape at which `value` does not fit is an error.
  static Arg int32(Expr value) { return {FERRULE_ARG_INT32, value}; }

  int32_t kind;
  int32_t index = 0;
  Expr expr;
  float real = 0;

 private:
  Arg(int32_t argKind, Expr value) : kind(argKind), expr(value) {}
};

struct Extent {
  Expr x = 1;
  Expr y = 1;
  Expr z = 1;
};

struct Geometry {
  Extent grid = {};
  Extent block = {};
  Expr sharedMem = 0;
};

struct TacticOptions {
  const char* name = nullptr;  ///< By default the scheme, or "portable".
  const char* scheme = nullptr;
  Expr workspace = 0;
  std::vector<Expr> values = {};          ///< For `Call::value`.
  const FerruleModule* module = nullptr;  ///< For `Call::launch`.
  const char* needs = nullptr;            ///< Of the device: "sm_80", "avx2 fma".
};

/// Every call throws where it is refused, which makes the operator refuse the node.
class Definition {
 public:
  explicit Definition(FerruleDefinition& definition) : abi_(&definition) {}

  size_t inputCount() const { return abi_->inputCount; }
  Expr workers() const { return abi_->workers; }
  Expr constant(int64_t value) const { return own(value); }

  Input input(const char* name, Types types, InputOptions options = {}) {
    return declare(
        {name, types.bits, options.rank, options.optional ? FERRULE_INPUT_OPTIONAL : 0, options.stridedAxes});
  }

  /// An input of one number, kept on the host and converted to `type`: kInt64 or kFloat32.
  Input scalar(const char* name, DataType type, bool optional = false) {
    return declare({name, Types(type).bits, 0, FERRULE_INPUT_SCALAR | (optional ? FERRULE_INPUT_OPTIONAL : 0), 0});
  }

  Output output(const char* name, DataType type, const std::vector<Expr>& shape) {
    return declare(name, type, shape, nullptr);
  }

  /// An output that starts as `input`, in the same memory where nothing else needs it.
  Output outputInPlace(const char* name, const Input& input) { return outputInPlace(name, input, input.shape()); }

  /// The same, in another shape of as many elements.
  Output outputInPlace(const char* name, const Input& input, const std::vector<Expr>& shape) {
    return declare(name, input.type(), shape, &input.abi());
  }

  /// A dimension that the tactic reports when it runs.
  Expr dataDependentSize(Expr bound) { return abi_->size(abi_, own(bound)); }

  void require(Expr condition, const char* message) { throwStatus(abi_->require(abi_, own(condition), message)); }

  /// For an input that may have one of several ranks: its dimensions, where it must have `rank`. An input whose rank is
  /// not known yet appears with one axis, so that is refused only once it has a size.
  std::vector<Expr> shapeOf(const Input& input, int rank, const char* message) {
    if (input.rank() == rank) return input.shape();
    if (input.rank() != 1) throw std::invalid_argument(message);
    require(less(input.dim(0), 0), message);
    std::vector<Expr> unknown(rank, input.dim(0));
    return unknown;
  }

  /// Gives the code with which a tactic reports this fault. `{}` in `message` stands for its detail.
  int fault(const char* message) { return abi_->fault(abi_, message); }

  /// A tactic that calls `(op.*Run)(const Call&) const`, on the CPU unless `options` names a scheme.
  template <auto Run>
  void native(TacticOptions options = {}) {
    if (options.scheme == nullptr) options.scheme = "cpu";
    declare(options, adapt<Run>(Run));
  }

  /// A tactic that consists of the launches that follow.
  void kernels(const FerruleModule& module, TacticOptions options = {}) {
    options.module = &module;
    declare(options, nullptr);
  }

  KernelLaunchParams launchParams() const { return KernelLaunchParams(*abi_->pool); }

  void launch(const char* kernel, const KernelLaunchParams& params, const std::vector<Arg>& args) {
    std::vector<FerruleArg> plain;
    plain.reserve(args.size());
    for (const Arg& arg : args) plain.push_back({arg.kind, arg.index, own(arg.expr), arg.real});
    throwStatus(abi_->launch(abi_, kernel, &params.abi(), plain.data(), plain.size()));
  }

  void launch(const char* kernel, const Geometry& geometry, const std::vector<Arg>& args) {
    const auto& [grid, block, sharedMem] = geometry;
    KernelLaunchParams params = launchParams();
    if (!(params.setGridX(grid.x) && params.setGridY(grid.y) && params.setGridZ(grid.z) && params.setBlockX(block.x) &&
          params.setBlockY(block.y) && params.setBlockZ(block.z) && params.setSharedMem(sharedMem))) {
      throw std::invalid_argument(std::string("kernel ") + kernel + " has a null or impossible launch parameter");
    }
    launch(kernel, params, args);
  }

 private:
  template <auto Run, class Op>
  static FerruleRun adapt(void (Op::* /*deduced*/)(const Call&) const) {
    return [](const void* instance, const FerruleCall* call) {
      return catchStatus([&] { (static_cast<const Op*>(instance)->*Run)(Call(*call)); });
    };
  }

  const FerruleExpr* own(Expr expr) const { return expr.in(*abi_->pool); }

  std::vector<const FerruleExpr*> own(const std::vector<Expr>& exprs) const {
    std::vector<const FerruleExpr*> nodes;
    nodes.reserve(exprs.size());
    for (const Expr expr : exprs) nodes.push_back(own(expr));
    return nodes;
  }

  Input declare(const FerruleInputSpec& spec) {
    FerruleInput input{};
    throwStatus(abi_->input(abi_, &spec, &input));
    return {input, *abi_->pool};
  }

  Output declare(const char* name, DataType type, const std::vector<Expr>& shape, const FerruleInput* alias) {
    const auto dims = own(shape);
    const FerruleOutputSpec spec{name, static_cast<int32_t>(type), static_cast<int32_t>(dims.size()), dims.data(),
                                 alias};
    throwStatus(abi_->output(abi_, &spec));
    return {outputs_++};
  }

  void declare(const TacticOptions& options, FerruleRun run) {
    const char* name = options.name != nullptr ? options.name : options.scheme != nullptr ? options.scheme : "portable";
    if (own(options.workspace) == nullptr) throw std::invalid_argument("a workspace is a null or foreign expression");
    const auto values = own(options.values);
    const FerruleTactic tactic{name,          options.scheme, run,          options.module, own(options.workspace),
                               values.data(), values.size(),  options.needs};
    throwStatus(abi_->tactic(abi_, &tactic));
  }

  FerruleDefinition* abi_;
  int32_t outputs_ = 0;
};

}  // namespace ferrule::plugin
