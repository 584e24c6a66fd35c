/// What an operator declares: its inputs, outputs and tactics.
#pragma once

#include <ferrule/abi.h>

#include <ferrule/data_type.hpp>
#include <ferrule/expr.hpp>
#include <ferrule/launch_params.hpp>
#include <ferrule/plugin/call.hpp>
#include <ferrule/plugin/operands.hpp>
#include <ferrule/status.hpp>

#include <initializer_list>
#include <stdexcept>
#include <string>
#include <vector>

namespace ferrule::plugin {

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
  /// An estimate of its time, in any unit. Of the tactics that have one, only the cheapest few are timed.
  Expr cost = {};
};

enum class PreferLayout : int32_t {
  kAsInputs = FERRULE_PREFER_AS_INPUTS,
  kChannelsLast = FERRULE_PREFER_CHANNELS_LAST
};

/// Every call throws where it is refused, which makes the operator refuse the node.
class Definition {
 public:
  explicit Definition(FerruleDefinition& definition) : abi_(&definition) {}

  size_t inputCount() const { return abi_->inputCount; }
  /// How many outputs the node lists; 0 in a call without a model.
  size_t outputCount() const { return abi_->outputCount; }
  Expr workers() const { return abi_->workers; }
  /// For the bound of a `dataDependentSize` that is usually far below its worst case: see abi.h.
  Expr room() const { return abi_->room; }
  Expr constant(int64_t value) const { return own(value); }

  /// Says that the operator has both layouts, and gives the one to declare its images in.
  TensorLayout chooseLayout(PreferLayout preference = PreferLayout::kAsInputs) {
    return static_cast<TensorLayout>(abi_->chooseLayout(abi_, static_cast<int32_t>(preference)));
  }

  Input input(const char* name, Types types, InputOptions options = {}) {
    const int32_t flags = (options.optional ? FERRULE_INPUT_OPTIONAL : 0) |
                          (options.layout == TensorLayout::kChannelsLast ? FERRULE_INPUT_CHANNELS_LAST : 0);
    return declare({name, types.bits, options.rank, flags, options.stridedAxes});
  }

  /// An input whose shape alone is read.
  Input shapeInput(const char* name) {
    return declare({name, kAllTypes.bits, FERRULE_ANY_RANK, FERRULE_INPUT_SHAPE, 0});
  }

  /// An input of at most one axis and 1,024 numbers, kept on the host and converted to `type`: kInt64, or kFloat32,
  /// whose formulas are a float's bits. `define` is called for each length.
  ListInput list(const char* name, DataType type, bool optional = false) {
    const Input input = declare(
        {name, Types(type).bits, FERRULE_ANY_RANK, FERRULE_INPUT_LIST | (optional ? FERRULE_INPUT_OPTIONAL : 0), 0});
    ListInput numbers;
    numbers.isPresent = static_cast<bool>(input);
    for (int64_t i = 0; input && i < input.dim(0).constant(); ++i)
      numbers.emplace_back(abi_->element(abi_, input.abi().index, i));
    return numbers;
  }

  /// An input of one number, kept on the host and converted to `type`: kInt64 or kFloat32.
  Input scalar(const char* name, DataType type, bool optional = false) {
    return declare({name, Types(type).bits, 0, FERRULE_INPUT_SCALAR | (optional ? FERRULE_INPUT_OPTIONAL : 0), 0});
  }

  Output output(const char* name, DataType type, const std::vector<Expr>& shape) {
    return declare(name, type, shape, nullptr);
  }

  Output output(const char* name, DataType type, const std::vector<Expr>& shape, const OutputOptions& options) {
    Output declared = output(name, type, shape);
    FerruleOutputTraits traits{static_cast<int32_t>(options.layout), options.strided ? 1 : 0};
    for (const Input& input : options.overwrites) {
      if (input && input.abi().index < 64) traits.overwrites |= uint64_t{1} << input.abi().index;
    }
    std::vector<const FerruleExpr*> viewStrides;
    if (const std::optional<InputView>& view = options.view) {
      if (view->strides.size() != shape.size()) throw std::invalid_argument("a view needs a stride for each axis");
      viewStrides = own(view->strides);
      traits.viewed = &view->of.abi();
      traits.viewOffset = own(view->offset);
      traits.viewStrides = viewStrides.data();
      traits.viewCondition = own(view->when);
    }
    throwStatus(abi_->outputTraits(abi_, &traits, declared.strides.data()));
    declared.rank = static_cast<int32_t>(shape.size());
    return declared;
  }

  /// Says that the first output holds `input`, from `start` on along `axis`, so that the host may have it computed
  /// there. The result is 1 if it was: the tactic must then not copy it.
  Expr part(const Input& input, int axis, Expr start) { return abi_->part(abi_, input.abi().index, axis, own(start)); }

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

  /// A tactic that calls `(op.*Run)(const Call&) const` or a plain `Run(const Call&)`, on the CPU unless `options`
  /// names a scheme.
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
  template <auto Run>
  static FerruleRun adapt(void (* /*deduced*/)(const Call&)) {
    return [](const void* /*instance*/, const FerruleCall* call) { return catchStatus([&] { Run(Call(*call)); }); };
  }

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
    if (options.cost) throwStatus(abi_->cost(abi_, own(options.cost)));
  }

  FerruleDefinition* abi_;
  int32_t outputs_ = 0;
};

}  // namespace ferrule::plugin
