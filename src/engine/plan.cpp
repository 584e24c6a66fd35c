#include "engine/plan.hpp"

#include <algorithm>
#include <array>
#include <bit>

#include "core/fail.hpp"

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
  if (formula.op < FERRULE_EXPR_DIMENSION || formula.op > FERRULE_EXPR_SCALAR) return true;
  if (!inRange(formula.a, plan.inputs) || plan.inputs[formula.a].type == 0) return false;
  const format::PlanInputT& input = plan.inputs[formula.a];
  if (formula.op == FERRULE_EXPR_SCALAR) return input.scalar_type == FERRULE_INT64;
  return input.scalar_type == 0 && formula.b >= 0 && formula.b < input.rank;
}

void validateOutputs(const Plan& plan) {
  std::vector<bool> readsSize(plan.sizes.empty() ? 0 : plan.formulas.size());
  for (size_t id = 0; id < readsSize.size(); ++id) {
    const Formula& formula = plan.formulas[id];
    const bool inherits =
        formula.op > FERRULE_EXPR_SIZE &&
        (readsSize[formula.a] || readsSize[formula.b] || (formula.op == FERRULE_EXPR_SELECT && readsSize[formula.c]));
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
    if (output.alias == -1) continue;
    expect(inRange(output.alias, plan.inputs) && plan.inputs[output.alias].type == output.type &&
               plan.inputs[output.alias].scalar_type == 0 && plan.inputs[output.alias].strided_axes == 0,
           "an output must alias a dense input of its own type");
  }
}

void validateTactic(const Plan& plan, const format::TacticT& tactic) {
  const auto isFormula = [&](int32_t id) { return inRange(id, plan.formulas); };
  expect(isFormula(tactic.workspace) && std::ranges::all_of(tactic.values, isFormula), "a tactic's formula is missing");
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
  }
  expect(isWellFormed(plan.formulas) &&
             std::ranges::all_of(plan.formulas, [&](const Formula& formula) { return readsWhatExists(plan, formula); }),
         "a formula reads what does not exist");
  for (const int32_t size : plan.sizes) expect(inRange(size, plan.formulas), "a size is missing");
  for (const auto& requirement : plan.requirements) {
    expect(inRange(requirement.condition, plan.formulas), "a requirement is missing");
  }
  validateOutputs(plan);
  expect(!plan.tactics.empty(), "it has no tactic");
  for (const format::TacticT& tactic : plan.tactics) validateTactic(plan, tactic);
}

std::string formulaText(const Plan& plan, int32_t formula) {
  std::vector<std::string> names;
  names.reserve(plan.inputs.size());
  for (const format::PlanInputT& input : plan.inputs) names.push_back(input.name);
  return toString(plan.formulas, formula, names);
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
    fail(ErrorCode::kInvalidArgument, "{} = {} is {}, and the {} is {}", what, formulaText(*plan_, formula), value,
         value < least ? "least" : "limit", value < least ? least : most);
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
    fail(ErrorCode::kInvalidArgument, "the block = ({}) * ({}) * ({}) is {} threads, and the limit is {}",
         formulaText(*plan_, launch.params[3]), formulaText(*plan_, launch.params[4]),
         formulaText(*plan_, launch.params[5]), threads, limits.threadsPerBlock);
  }
  result.sharedMem = get(launch.params[6], "shared memory", 0, limits.sharedMem);
  return result;
} catch (const Error& error) {
  fail(ErrorCode::kDevice, "kernel {}: {}", launch.kernel, error.what());
}

}  // namespace ferrule::detail
