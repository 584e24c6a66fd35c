#include "format/plan.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "core/fail.hpp"
#include "core/formula.hpp"
#include "core/numbers.hpp"

namespace ferrule::detail {
namespace {

constexpr size_t kLaunchParams = 7;

template <class Items>
bool inRange(int32_t index, const Items& items) {
  return static_cast<size_t>(index) < items.size();
}

void expect(bool holds, const char* what) {
  if (!holds) fail(ErrorCode::kPlugin, "its definition is invalid: {}", what);
}

bool readsWhatExists(const Plan& plan, const Formula& formula) {
  if (formula.op == FERRULE_EXPR_SIZE) return static_cast<uint64_t>(formula.value) < plan.sizes.size();
  if (operandCount(formula.op) > 0 || formula.op == FERRULE_EXPR_CONSTANT || formula.op == FERRULE_EXPR_WORKERS ||
      formula.op == FERRULE_EXPR_ROOM)
    return true;
  if (formula.op == FERRULE_EXPR_OUTPUT_STRIDE)
    return inRange(formula.a, plan.outputs) && inRange(formula.b, plan.outputs[formula.a].dims);
  if (!inRange(formula.a, plan.inputs) || plan.inputs[formula.a].type == 0) return false;
  const format::PlanInputT& input = plan.inputs[formula.a];
  if (formula.op == FERRULE_EXPR_SCALAR) return input.scalar_type == FERRULE_INT64 && input.length < 0;
  if (formula.op == FERRULE_EXPR_ELEMENT) return input.scalar_type != 0 && formula.b >= 0 && formula.b < input.length;
  if (formula.op == FERRULE_EXPR_IN_PLACE) return true;
  return input.scalar_type == 0 && formula.b >= 0 && formula.b < input.rank;
}

bool isTensor(const format::PlanInputT& input) {
  return input.type != 0 && input.scalar_type == 0 && !input.shape_only;
}

void validateTraits(const Plan& plan, const format::PlanOutputT& output) {
  const bool hasTraits = output.channels_last || output.strided || output.overwrites != 0 || output.viewed != -1;
  expect(!hasTraits || (plan.sizes.empty() && output.alias == -1),
         "an output that is in place, or beside a data-dependent size, must be plain");
  if (output.viewed == -1) return;
  expect(inRange(output.viewed, plan.inputs) && isTensor(plan.inputs[output.viewed]) &&
             plan.inputs[output.viewed].type == output.type,
         "an output must view a tensor of its own type");
  const auto isFormula = [&](int32_t id) { return inRange(id, plan.formulas); };
  expect(isFormula(output.view_offset) && isFormula(output.view_condition) &&
             output.view_strides.size() == output.dims.size() && std::ranges::all_of(output.view_strides, isFormula),
         "a view's formula is missing");
}

void validatePart(const Plan& plan, const format::PlanInputT& input) {
  if (input.part_axis == -1) return;
  const format::PlanOutputT& whole = plan.outputs[0];
  expect(isTensor(input) && input.type == whole.type && std::cmp_equal(input.rank, whole.dims.size()) &&
             inRange(input.part_axis, whole.dims) && inRange(input.part_start, plan.formulas) && plan.sizes.empty() &&
             whole.alias == -1,
         "a part must have the type and rank of a plain first output");
}

void validateOutputs(const Plan& plan) {
  std::vector<bool> readsSize(plan.sizes.empty() ? 0 : plan.formulas.size());
  for (size_t id = 0; id < readsSize.size(); ++id) {
    const Formula& formula = plan.formulas[id];
    const bool inherits = operandCount(formula.op) > 1 && (readsSize[formula.a] || readsSize[formula.b] ||
                                                           (formula.op == FERRULE_EXPR_SELECT && readsSize[formula.c]));
    readsSize[id] = formula.op == FERRULE_EXPR_SIZE || inherits;
  }
  expect(!plan.outputs.empty(), "it has no output");
  for (const format::PlanOutputT& output : plan.outputs) {
    expect(fromOnnx(output.type) != DataType::kNone, "an output's type is unknown");
    expect(output.dims.size() <= kMaxRank, "an output has too many axes");
    for (const int32_t dim : output.dims) {
      expect(inRange(dim, plan.formulas), "an output's dimension is missing");
      expect(readsSize.empty() || !readsSize[dim] || plan.formulas[dim].op == FERRULE_EXPR_SIZE,
             "a data-dependent size must be a whole dimension");
    }
    validateTraits(plan, output);
    if (output.alias == -1) continue;
    expect(inRange(output.alias, plan.inputs) && plan.inputs[output.alias].type == output.type &&
               isTensor(plan.inputs[output.alias]) && plan.inputs[output.alias].strided_axes == 0 &&
               !plan.inputs[output.alias].channels_last,
           "an output must alias a dense input of its own type");
  }
}

void validateTactic(const Plan& plan, const format::TacticT& tactic) {
  const auto isFormula = [&](int32_t id) { return inRange(id, plan.formulas); };
  expect(isFormula(tactic.workspace) && std::ranges::all_of(tactic.values, isFormula), "a tactic's formula is missing");
  expect(tactic.cost == -1 || isFormula(tactic.cost), "a tactic's cost is missing");
  const auto isInPlace = [](const format::PlanOutputT& output) { return output.alias >= 0; };
  expect(tactic.native || !tactic.launches.empty() || std::ranges::all_of(plan.outputs, isInPlace),
         "a tactic has neither a function nor a launch");
  for (const format::LaunchT& launch : tactic.launches) {
    expect(launch.params.size() == kLaunchParams && std::ranges::all_of(launch.params, isFormula),
           "a launch parameter is missing");
    for (const format::Arg& arg : launch.args) {
      const bool isInteger = arg.kind() == FERRULE_ARG_INT32 || arg.kind() == FERRULE_ARG_INT64;
      expect(arg.kind() >= FERRULE_ARG_INPUT && arg.kind() <= FERRULE_ARG_FLOAT32 &&
                 (arg.kind() != FERRULE_ARG_INPUT || inRange(arg.index(), plan.inputs)) &&
                 (arg.kind() != FERRULE_ARG_OUTPUT || inRange(arg.index(), plan.outputs)) &&
                 (!isInteger || isFormula(arg.index())),
             "a kernel's argument names nothing");
      const format::PlanInputT* input = arg.kind() == FERRULE_ARG_INPUT ? &plan.inputs[arg.index()] : nullptr;
      expect(input == nullptr || (input->length < 0 && !input->shape_only), "a list or a shape is a kernel's argument");
    }
  }
}

}  // namespace

void validate(const Plan& plan) {
  for (const format::PlanInputT& input : plan.inputs) {
    expect(input.type == 0 || fromOnnx(input.type) != DataType::kNone, "an input's type is unknown");
    expect(static_cast<size_t>(input.rank) <= kMaxRank && input.strided_axes >= 0, "an input's rank is impossible");
    expect(input.scalar_type == 0 || input.scalar_type == FERRULE_INT64 || input.scalar_type == FERRULE_FLOAT32,
           "a scalar input must be int64 or float32");
    expect(input.length >= -1 && input.length <= kLongestList, "a list is too long");
  }
  expect(isWellFormed(plan.formulas) &&
             std::ranges::all_of(plan.formulas, [&](const Formula& formula) { return readsWhatExists(plan, formula); }),
         "a formula reads what does not exist");
  for (const int32_t size : plan.sizes) expect(inRange(size, plan.formulas), "a size is missing");
  for (const auto& requirement : plan.requirements) {
    expect(inRange(requirement.condition, plan.formulas), "a requirement is missing");
  }
  validateOutputs(plan);
  for (const format::PlanInputT& input : plan.inputs) validatePart(plan, input);
  expect(!plan.tactics.empty(), "it has no tactic");
  for (const format::TacticT& tactic : plan.tactics) validateTactic(plan, tactic);
}

std::string formulaText(const Plan& plan, int32_t formula) {
  std::vector<std::string> names;
  names.reserve(plan.inputs.size());
  for (const format::PlanInputT& input : plan.inputs) names.push_back(input.name);
  return toString(plan.formulas, formula, names);
}

int64_t hostValueOf(const void* data, DataType type, int64_t index, const format::PlanInputT& declared) {
  const void* element = static_cast<const std::byte*>(data) + index * sizeOf(type);
  if (declared.scalar_type == FERRULE_INT64) return readInteger(element, type);
  return std::bit_cast<int32_t>(static_cast<float>(readReal(element, type)));
}

std::vector<transport::KernelArg> argsOf(const Plan& plan, const format::LaunchT& launch) {
  std::vector<transport::KernelArg> result;
  for (const format::Arg& arg : launch.args) {
    DataType type = DataType::kNone;
    if (arg.kind() == FERRULE_ARG_INPUT) type = fromOnnx(plan.inputs[arg.index()].scalar_type);
    if (arg.kind() == FERRULE_ARG_INT32) type = DataType::kInt32;
    if (arg.kind() == FERRULE_ARG_INT64) type = DataType::kInt64;
    if (arg.kind() == FERRULE_ARG_FLOAT32) type = DataType::kFloat32;
    const bool isMemory = type == DataType::kNone;
    const size_t size = isMemory ? sizeof(void*) : sizeOf(type);
    result.push_back({std::bit_cast<uint32_t>(arg.real()), static_cast<uint32_t>(size), isMemory, isFloat(type)});
  }
  return result;
}

void checkLaunches(const Plan& plan, const format::TacticT& tactic, const transport::Module& module,
                   const std::string& moduleName) {
  for (const format::LaunchT& launch : tactic.launches) {
    try {
      module.kernel(launch.kernel)->checkArgs(argsOf(plan, launch));
    } catch (...) {
      rethrowWith(ErrorCode::kPlugin, "kernel " + launch.kernel + " of " + moduleName);
    }
  }
}

int64_t PlanValues::get(int32_t formula, const char* what, int64_t least, int64_t most) const {
  const auto [value, state] = evaluator_[formula];
  if (state == Evaluator::State::kUnknown) return -1;
  if (state != Evaluator::State::kKnown) {
    fail(ErrorCode::kInvalidArgument, "{} = {} {}", what, formulaText(*plan_, formula),
         state == Evaluator::State::kOverflow ? "overflows" : "divides by zero");
  }
  if (value < least || value > most) {
    const std::string stated = fmt::format("{} = {} is {}", what, formulaText(*plan_, formula), value);
    if (value < least) fail(ErrorCode::kInvalidArgument, "{}, and the least is {}", stated, least);
    throw LimitError(ErrorCode::kInvalidArgument, fmt::format("{}, and the limit is {}", stated, most));
  }
  return value;
}

const std::string* PlanValues::brokenRequirement() const {
  for (const auto& requirement : plan_->requirements) {
    if (get(requirement.condition, "a requirement") == 0) return &requirement.message;
  }
  return nullptr;
}

Shape PlanValues::outputShape(size_t output) const {
  const std::vector<int32_t>& formulas = plan_->outputs[output].dims;
  std::array<int64_t, kMaxRank> dims{};
  std::ranges::transform(formulas, dims.begin(), [&](int32_t dim) { return get(dim, "an output's dimension", 0); });
  return Shape(std::span(dims).first(formulas.size()));
}

transport::LaunchGeometry PlanValues::geometry(const format::LaunchT& launch,
                                               const transport::LaunchLimits& limits) const try {
  transport::LaunchGeometry result;
  const auto grid = std::span(launch.params).first(3);
  if (std::ranges::any_of(grid, [&](int32_t extent) { return get(extent, "the grid") == 0; })) return result;
  int64_t threads = 1;
  for (size_t axis = 0; axis < 3; ++axis) {
    const int64_t block =
        get(launch.params[3 + axis], std::array{"block x", "block y", "block z"}[axis], 1, limits.block[axis]);
    result.grid[axis] = get(grid[axis], std::array{"grid x", "grid y", "grid z"}[axis], 0, limits.grid[axis]);
    result.block[axis] = block;
    threads *= std::max<int64_t>(block, 1);
  }
  if (threads > limits.threadsPerBlock) {
    throw LimitError(ErrorCode::kInvalidArgument,
                     fmt::format("the block = ({}) * ({}) * ({}) is {} threads, and the limit is {}",
                                 formulaText(*plan_, launch.params[3]), formulaText(*plan_, launch.params[4]),
                                 formulaText(*plan_, launch.params[5]), threads, limits.threadsPerBlock));
  }
  result.sharedMem = get(launch.params[6], "shared memory", 0, limits.sharedMem);
  return result;
} catch (const LimitError& error) {
  throw LimitError(ErrorCode::kDevice, fmt::format("kernel {}: {}", launch.kernel, error.what()));
} catch (const Error& error) {
  fail(ErrorCode::kDevice, "kernel {}: {}", launch.kernel, error.what());
}

}  // namespace ferrule::detail
