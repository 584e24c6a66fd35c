#include "engine/definition_builder.hpp"

#include <ferrule/launch_params.hpp>
#include <ferrule/status.hpp>

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/fail.hpp"
#include "core/words.hpp"

namespace ferrule::detail {
namespace {

const char* orEmpty(const char* text) {
  return text != nullptr ? text : "";
}

/// The next of `items`, which may still hold an earlier definition's.
template <class T>
T& nextOf(std::vector<T>& items, size_t& count) {
  if (count == items.size()) items.emplace_back();
  return items[count++];
}

void setText(std::string& text, const char* given) {
  if (std::strcmp(text.c_str(), orEmpty(given)) != 0) text = orEmpty(given);
}

/// The types that an input may arrive in: a scalar is converted from any that loses nothing of its meaning.
uint64_t acceptedTypes(const FerruleInputSpec& spec) {
  if ((spec.flags & FERRULE_INPUT_SCALAR) == 0) return spec.types;
  uint64_t types = 0;
  for (int32_t code = 0; code <= FERRULE_BFLOAT16; ++code) {
    const DataType type = fromOnnx(code);
    if (type != DataType::kNone && (!isFloat(type) || spec.types != FERRULE_TYPE_BIT(FERRULE_INT64))) {
      types |= FERRULE_TYPE_BIT(code);
    }
  }
  return types;
}

std::string namesOfTypes(uint64_t types) {
  std::string names;
  for (; types != 0; types &= types - 1) {
    if (!names.empty()) names += std::has_single_bit(types) ? " or " : ", ";
    names += nameOf(fromOnnx(std::countr_zero(types)));
  }
  return names;
}

}  // namespace

template <class Body>
FerruleStatus DefinitionBuilder::guarded(FerruleDefinition* self, const Body& body) noexcept {
  auto& builder = *static_cast<DefinitionBuilder*>(self);
  return catchStatus([&] {
    try {
      body(builder);
    } catch (...) {
      if (!builder.firstError_) builder.firstError_ = std::current_exception();
      throw;
    }
  });
}

DefinitionBuilder::DefinitionBuilder() : FerruleDefinition{} {
  using Self = DefinitionBuilder;
  pool = &exprs_;
  input = [](FerruleDefinition* self, const FerruleInputSpec* spec, FerruleInput* result) {
    return guarded(self, [&](Self& builder) { builder.addInput(*spec, *result); });
  };
  output = [](FerruleDefinition* self, const FerruleOutputSpec* spec) {
    return guarded(self, [&](Self& builder) { builder.addOutput(*spec); });
  };
  size = [](FerruleDefinition* self, const FerruleExpr* bound) {
    const FerruleExpr* made = nullptr;
    guarded(self, [&](Self& builder) {
      auto& sizes = builder.result_.plan.sizes;
      sizes.push_back(builder.idOf(bound, "a size's bound"));
      made = builder.exprs_.size(static_cast<int32_t>(sizes.size() - 1), *bound).node();
    });
    return made;
  };
  require = [](FerruleDefinition* self, const FerruleExpr* condition, const char* message) {
    return guarded(self, [&](Self& builder) {
      format::RequirementT& declared = nextOf(builder.result_.plan.requirements, builder.counts_.requirements);
      declared.condition = builder.idOf(condition, "a requirement");
      setText(declared.message, message);
    });
  };
  fault = [](FerruleDefinition* self, const char* message) {
    size_t& count = static_cast<Self*>(self)->counts_.faults;
    guarded(self, [&](Self& builder) { setText(nextOf(builder.result_.plan.faults, count), message); });
    return static_cast<int32_t>(count);
  };
  tactic = [](FerruleDefinition* self, const FerruleTactic* spec) {
    return guarded(self, [&](Self& builder) { builder.addTactic(*spec); });
  };
  launch = [](FerruleDefinition* self, const char* kernel, const FerruleLaunchParams* params, const FerruleArg* args,
              size_t count) {
    return guarded(self, [&](Self& builder) { builder.addLaunch(orEmpty(kernel), *params, {args, count}); });
  };
}

void DefinitionBuilder::begin(std::span<const InputSignature> inputs, std::span<const Tensor> constants,
                              std::string_view onlyTactic) {
  onlyTactic_ = onlyTactic;
  signature_ = inputs;
  while (!signature_.empty() && !signature_.back().present) signature_ = signature_.first(signature_.size() - 1);
  constants_.clear();
  std::ranges::transform(constants, std::back_inserter(constants_), &Tensor::dlpack);
  exprs_.clear();
  result_.plan.sizes.clear();
  result_.code.clear();
  result_.rankGuessed = false;
  counts_ = {};
  firstError_ = nullptr;
  workers = exprs_.workers().node();
  inputCount = signature_.size();
}

Definition& DefinitionBuilder::finish(FerruleStatus status) {
  if (exprs_.lackedMemory()) throw std::bad_alloc();
  if (firstError_) std::rethrow_exception(firstError_);
  if (status != nullptr) fail(ErrorCode::kInvalidArgument, "{}", status);
  if (signature_.size() > counts_.inputs)
    fail(ErrorCode::kInvalidArgument, "it takes {} inputs, but is given {}", counts_.inputs, signature_.size());
  endTactic();
  Plan& plan = result_.plan;
  plan.inputs.resize(counts_.inputs);
  plan.outputs.resize(counts_.outputs);
  plan.requirements.resize(counts_.requirements);
  plan.faults.resize(counts_.faults);
  plan.tactics.resize(counts_.tactics);
  plan.formulas = exprs_.formulas();
  return result_;
}

int32_t DefinitionBuilder::idOf(const FerruleExpr* expr, const char* what) const {
  if (expr == nullptr || expr->pool != &exprs_) fail(ErrorCode::kPlugin, "{} is a null or foreign expression", what);
  return expr->id;
}

void DefinitionBuilder::addInput(const FerruleInputSpec& spec, FerruleInput& described) {
  const auto index = static_cast<int32_t>(counts_.inputs);
  const InputSignature given = static_cast<size_t>(index) < signature_.size() ? signature_[index] : InputSignature();
  const bool isScalar = (spec.flags & FERRULE_INPUT_SCALAR) != 0;
  format::PlanInputT& declared = nextOf(result_.plan.inputs, counts_.inputs);
  setText(declared.name, spec.name);
  declared.type = declared.rank = 0;
  declared.scalar_type = isScalar ? std::countr_zero(spec.types) : 0;
  declared.strided_axes = spec.stridedAxes;

  described = {};
  described.index = index;
  if (!given.present) {
    if ((spec.flags & FERRULE_INPUT_OPTIONAL) != 0) return;
    fail(ErrorCode::kInvalidArgument, "input {} ({}) is missing", index, declared.name);
  }

  declared.type = given.type != DataType::kNone ? static_cast<int32_t>(given.type) : std::countr_zero(spec.types) % 64;
  if ((acceptedTypes(spec) & FERRULE_TYPE_BIT(declared.type)) == 0) {
    fail(ErrorCode::kInvalidArgument, "input {} ({}) must be {}, but is {}", index, declared.name,
         spec.types == FERRULE_TYPE_BIT(FERRULE_INT64) && isScalar ? "an integer" : namesOfTypes(spec.types),
         nameOf(given.type));
  }
  if (index < std::ssize(constants_) && constants_[index].ndim >= 0) described.constant = &constants_[index];
  described.type = isScalar ? declared.scalar_type : declared.type;
  if (isScalar) {
    if (declared.scalar_type == FERRULE_INT64) described.value = exprs_.scalar(index).node();
    return;
  }

  result_.rankGuessed |= given.rank < 0 && spec.rank < 0;
  described.rank = declared.rank = given.rank >= 0 ? given.rank : spec.rank >= 0 ? spec.rank : 1;
  if (spec.rank >= 0 && declared.rank != spec.rank) {
    fail(ErrorCode::kInvalidArgument, "input {} ({}) must have {} axes, but has {}", index, declared.name, spec.rank,
         declared.rank);
  }
  if (declared.rank > FERRULE_MAX_RANK) {
    fail(ErrorCode::kInvalidArgument, "input {} ({}) has {} axes; the limit is {}", index, declared.name, declared.rank,
         kMaxRank);
  }
  for (int32_t axis = 0; axis < declared.rank; ++axis) {
    described.shape[axis] = exprs_.dimension(index, axis).node();
    if (axis < spec.stridedAxes) described.strides[axis] = exprs_.stride(index, axis).node();
  }
}

void DefinitionBuilder::addOutput(const FerruleOutputSpec& spec) {
  format::PlanOutputT& declared = nextOf(result_.plan.outputs, counts_.outputs);
  setText(declared.name, spec.name);
  declared.dims.clear();
  declared.type = spec.type;
  declared.alias = spec.alias != nullptr ? spec.alias->index : -1;
  for (int32_t axis = 0; axis < spec.rank; ++axis)
    declared.dims.push_back(idOf(spec.shape[axis], "an output's dimension"));
}

void DefinitionBuilder::endTactic() {
  if (counts_.tactics > 0) result_.plan.tactics[counts_.tactics - 1].launches.resize(counts_.launches);
}

void DefinitionBuilder::addTactic(const FerruleTactic& spec) {
  const auto earlier = std::span(result_.plan.tactics).first(counts_.tactics);
  const std::string_view name = orEmpty(spec.name);
  if (name.empty() || std::ranges::find(earlier, name, &format::TacticT::name) != earlier.end()) {
    fail(ErrorCode::kPlugin, "each tactic needs a name of its own, and {:?} is none", name);
  }
  if (spec.run != nullptr ? spec.scheme == nullptr : spec.module == nullptr) {
    fail(ErrorCode::kPlugin, "tactic {:?} needs a function and its scheme, or a module", name);
  }
  endTactic();
  counts_.launches = 0;
  skipsLaunches_ = !onlyTactic_.empty() && name != onlyTactic_;
  format::TacticT& declared = nextOf(result_.plan.tactics, counts_.tactics);
  result_.code.push_back({spec.run, spec.module});
  if (declared.name != name) declared.name = name;
  setText(declared.scheme, spec.scheme);
  declared.needs.clear();
  declared.values.clear();
  declared.native = spec.run != nullptr;
  if (spec.needs != nullptr) declared.needs = wordsOf(spec.needs);
  declared.workspace = idOf(spec.workspace != nullptr ? spec.workspace : Expr(0).in(exprs_), "a workspace");
  for (const FerruleExpr* value : std::span(spec.values, spec.valueCount)) {
    declared.values.push_back(idOf(value, "a tactic's value"));
  }
}

void DefinitionBuilder::addLaunch(const char* kernel, const FerruleLaunchParams& params,
                                  std::span<const FerruleArg> args) {
  if (result_.code.empty() || result_.code.back().module == nullptr) {
    fail(ErrorCode::kPlugin, "the launch of kernel {} follows no tactic with a module", kernel);
  }
  // A C plugin fills the struct by hand, so it passes through the setters here. This adds its defaults to the formulas.
  KernelLaunchParams checked(exprs_);
  if (skipsLaunches_) return;
  format::LaunchT& declared = nextOf(result_.plan.tactics[counts_.tactics - 1].launches, counts_.launches);
  setText(declared.kernel, kernel);
  declared.params.clear();
  declared.args.clear();

  const auto add = [&](const FerruleExpr* given, bool (KernelLaunchParams::*set)(Expr),
                       Expr (KernelLaunchParams::*get)() const) {
    if (given != nullptr && !(checked.*set)(given)) {
      fail(ErrorCode::kPlugin, "kernel {} has a foreign or impossible launch parameter", kernel);
    }
    declared.params.push_back(idOf((checked.*get)().node(), "a launch parameter"));
  };
  using Params = KernelLaunchParams;
  add(params.grid[0], &Params::setGridX, &Params::getGridX);
  add(params.grid[1], &Params::setGridY, &Params::getGridY);
  add(params.grid[2], &Params::setGridZ, &Params::getGridZ);
  add(params.block[0], &Params::setBlockX, &Params::getBlockX);
  add(params.block[1], &Params::setBlockY, &Params::getBlockY);
  add(params.block[2], &Params::setBlockZ, &Params::getBlockZ);
  add(params.sharedMem, &Params::setSharedMem, &Params::getSharedMem);

  for (const FerruleArg& arg : args) {
    const bool isInteger = arg.kind == FERRULE_ARG_INT32 || arg.kind == FERRULE_ARG_INT64;
    declared.args.emplace_back(arg.kind, isInteger ? idOf(arg.expr, "a kernel's argument") : arg.index, arg.real);
  }
}

}  // namespace ferrule::detail
