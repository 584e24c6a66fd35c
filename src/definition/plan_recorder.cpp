#include "definition/plan_recorder.hpp"

#include <ferrule/launch_params.hpp>
#include <ferrule/status.hpp>

#include <algorithm>
#include <bit>
#include <cstring>

#include "core/fail.hpp"
#include "core/words.hpp"
#include "format/plan.hpp"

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

bool isHostValue(const FerruleInputSpec& spec) {
  return (spec.flags & (FERRULE_INPUT_SCALAR | FERRULE_INPUT_LIST)) != 0;
}

/// The types that an input may arrive in: a scalar or a list is converted from any that loses nothing of its meaning.
uint64_t acceptedTypes(const FerruleInputSpec& spec) {
  if (!isHostValue(spec)) return spec.types;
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
FerruleStatus PlanRecorder::guarded(FerruleDefinition* self, const Body& body) noexcept {
  auto& builder = *static_cast<PlanRecorder*>(self);
  return catchStatus([&] {
    try {
      body(builder);
    } catch (...) {
      if (!builder.firstError_) builder.firstError_ = std::current_exception();
      throw;
    }
  });
}

PlanRecorder::PlanRecorder() : FerruleDefinition{} {
  using Self = PlanRecorder;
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
  cost = [](FerruleDefinition* self, const FerruleExpr* estimate) {
    return guarded(self, [&](Self& builder) {
      if (builder.counts_.tactics == 0) fail(ErrorCode::kPlugin, "a cost follows no tactic");
      builder.result_.plan.tactics[builder.counts_.tactics - 1].cost = builder.idOf(estimate, "a cost");
    });
  };
  chooseLayout = [](FerruleDefinition* self, int32_t preference) -> int32_t {
    PlanWithCode& result = static_cast<Self*>(self)->result_;
    result.layoutPreference = preference;
    return result.plan.channels_last ? FERRULE_LAYOUT_CHANNELS_LAST : FERRULE_LAYOUT_PLANAR;
  };
  outputTraits = [](FerruleDefinition* self, const FerruleOutputTraits* traits, const FerruleExpr** strides) {
    return guarded(self, [&](Self& builder) { builder.addTraits(*traits, strides); });
  };
  element = [](FerruleDefinition* self, int32_t list, int64_t index) {
    const FerruleExpr* made = nullptr;
    guarded(self, [&](Self& builder) { made = builder.elementOf(list, index).in(builder.exprs_); });
    return made;
  };
  part = [](FerruleDefinition* self, int32_t index, int32_t axis, const FerruleExpr* start) {
    const FerruleExpr* made = nullptr;
    guarded(self, [&](Self& builder) {
      format::PlanInputT& declared = builder.declaredInput(index);
      declared.part_axis = axis;
      declared.part_start = builder.idOf(start, "a part's start");
      made = builder.exprs_.inPlace(index).node();
    });
    return made;
  };
}

void PlanRecorder::begin(const Signature& signature, std::span<const Tensor> constants, std::string_view onlyTactic) {
  onlyTactic_ = onlyTactic;
  signature_ = signature.inputs;
  while (!signature_.empty() && !signature_.back().present) signature_ = signature_.first(signature_.size() - 1);
  constants_.clear();
  std::ranges::transform(constants, std::back_inserter(constants_), &Tensor::dlpack);
  exprs_.clear();
  result_.plan.sizes.clear();
  result_.code.clear();
  result_.rankGuessed = false;
  result_.layoutPreference.reset();
  result_.plan.output_count = static_cast<int32_t>(outputCount = signature.outputCount);
  result_.plan.channels_last = signature.layout == TensorLayout::kChannelsLast;
  counts_ = {};
  firstError_ = nullptr;
  workers = exprs_.workers().node();
  room = exprs_.room().node();
  inputCount = signature_.size();
}

PlanWithCode& PlanRecorder::finish(FerruleStatus status) {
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

int32_t PlanRecorder::idOf(const FerruleExpr* expr, const char* what) const {
  if (expr == nullptr || expr->pool != &exprs_) fail(ErrorCode::kPlugin, "{} is a null or foreign expression", what);
  return expr->id;
}

void PlanRecorder::addInput(const FerruleInputSpec& spec, FerruleInput& described) {
  const auto index = static_cast<int32_t>(counts_.inputs);
  const InputKind given = static_cast<size_t>(index) < signature_.size() ? signature_[index] : InputKind();
  const bool isScalar = isHostValue(spec);
  format::PlanInputT& declared = nextOf(result_.plan.inputs, counts_.inputs) = {};
  setText(declared.name, spec.name);
  declared.scalar_type = isScalar ? std::countr_zero(spec.types) : 0;
  declared.shape_only = (spec.flags & FERRULE_INPUT_SHAPE) != 0;
  declared.channels_last = (spec.flags & FERRULE_INPUT_CHANNELS_LAST) != 0;
  declared.strided_axes = declared.channels_last ? 0 : spec.stridedAxes;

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
  if ((spec.flags & FERRULE_INPUT_LIST) != 0) return describeList(given, declared, described);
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
    if (axis < spec.stridedAxes || declared.channels_last) described.strides[axis] = exprs_.stride(index, axis).node();
  }
}

void PlanRecorder::describeList(const InputKind& given, format::PlanInputT& declared, FerruleInput& described) {
  const DLTensor* constant = described.constant;
  const int32_t rank = constant != nullptr ? constant->ndim : given.rank;
  const int64_t length = rank == 0 ? 1 : constant != nullptr ? constant->shape[0] : given.length;
  if (rank > 1 || length > kLongestList) {
    fail(ErrorCode::kInvalidArgument, "input {} ({}) must be a list of at most {} numbers", described.index,
         declared.name, kLongestList);
  }
  result_.rankGuessed |= length < 0;
  declared.length = length < 0 ? 1 : static_cast<int32_t>(length);
  declared.rank = described.rank = 1;
  described.shape[0] = Expr(declared.length).in(exprs_);
}

format::PlanInputT& PlanRecorder::declaredInput(int32_t index) {
  if (static_cast<size_t>(index) >= counts_.inputs) fail(ErrorCode::kPlugin, "input {} has not been declared", index);
  return result_.plan.inputs[index];
}

Expr PlanRecorder::elementOf(int32_t list, int64_t index) {
  const format::PlanInputT& declared = declaredInput(list);
  if (index < 0 || index >= declared.length) fail(ErrorCode::kPlugin, "input {} has no element {}", list, index);
  if (list >= std::ssize(constants_) || constants_[list].ndim < 0)
    return exprs_.element(list, static_cast<int32_t>(index));
  return hostValueOf(constants_[list].data, fromDLPack(constants_[list].dtype), index, declared);
}

void PlanRecorder::addTraits(const FerruleOutputTraits& traits, const FerruleExpr** strides) {
  if (counts_.outputs == 0) fail(ErrorCode::kPlugin, "an output's traits follow no output");
  const auto index = static_cast<int32_t>(counts_.outputs - 1);
  format::PlanOutputT& declared = result_.plan.outputs[index];
  if (declared.dims.size() > kMaxRank) fail(ErrorCode::kInvalidArgument, "an output has more than {} axes", kMaxRank);
  declared.channels_last = traits.layout == FERRULE_LAYOUT_CHANNELS_LAST;
  declared.strided = traits.isStrided != 0;
  declared.overwrites = traits.overwrites;
  for (int32_t axis = 0; axis < std::ssize(declared.dims); ++axis)
    strides[axis] = exprs_.outputStride(index, axis).node();
  if (traits.viewed == nullptr) return;
  declared.viewed = traits.viewed->index;
  declared.view_offset = idOf(traits.viewOffset, "a view's offset");
  declared.view_condition = idOf(traits.viewCondition, "a view's condition");
  for (const FerruleExpr* stride : std::span(traits.viewStrides, declared.dims.size()))
    declared.view_strides.push_back(idOf(stride, "a view's stride"));
}

void PlanRecorder::addOutput(const FerruleOutputSpec& spec) {
  format::PlanOutputT& declared = nextOf(result_.plan.outputs, counts_.outputs) = {};
  setText(declared.name, spec.name);
  declared.type = spec.type;
  declared.alias = spec.alias != nullptr ? spec.alias->index : -1;
  for (int32_t axis = 0; axis < spec.rank; ++axis)
    declared.dims.push_back(idOf(spec.shape[axis], "an output's dimension"));
}

void PlanRecorder::endTactic() {
  if (counts_.tactics > 0) result_.plan.tactics[counts_.tactics - 1].launches.resize(counts_.launches);
}

void PlanRecorder::addTactic(const FerruleTactic& spec) {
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
  declared.cost = -1;
  declared.needs.clear();
  declared.values.clear();
  declared.native = spec.run != nullptr;
  if (spec.needs != nullptr) declared.needs = wordsOf(spec.needs);
  declared.workspace = idOf(spec.workspace != nullptr ? spec.workspace : Expr(0).in(exprs_), "a workspace");
  for (const FerruleExpr* value : std::span(spec.values, spec.valueCount)) {
    declared.values.push_back(idOf(value, "a tactic's value"));
  }
}

void PlanRecorder::addLaunch(const char* kernel, const FerruleLaunchParams& params, std::span<const FerruleArg> args) {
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
