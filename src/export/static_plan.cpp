#include "export/static_plan.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "builder/proto.hpp"
#include "core/fail.hpp"
#include "core/numbers.hpp"
#include "binding/bound_operator.hpp"
#include "format/plan.hpp"

namespace ferrule::detail {
namespace {

using Place = StaticPlan::Place;
using Region = Place::Region;

constexpr size_t kMostProblemsShown = 20;
constexpr int64_t kLargestArena = int64_t{1} << 40;
constexpr transport::LaunchLimits kNoLaunchLimits{
    {INT32_MAX, INT32_MAX, INT32_MAX}, {1024, 1024, 1024}, 1024, INT32_MAX};

int64_t aligned(int64_t bytes) {
  if (bytes > kLargestArena) fail(ErrorCode::kInvalidEngine, "it needs more than 2^40 bytes of memory");
  return (bytes + kStaticAlignment - 1) / kStaticAlignment * kStaticAlignment;
}

class Planner {
 public:
  Planner(const EngineFile& file, const format::TargetT& target)
      : file_(file), target_(target), graph_(file.graph(target)), shapes_(graph_.values.size()) {
    for (const format::ModuleT& module : target.modules) kernels_.push_back(findKernels(module.source));
    plan_.inputs = file.specs(file.description().inputs);
    plan_.outputs = file.specs(file.description().outputs);
  }

  StaticPlan plan() {
    requireExportable();
    for (Graph::Step& step : graph_.steps) step.onDevice = false;
    makeSchedule(graph_, false);  // It checks that each tensor is made before it is read.
    findShapes();
    placeTensors();
    for (const Schedule::Instruction& instruction : schedule_.instructions) {
      if (instruction.kind == Schedule::Instruction::Kind::kStep) addStep(instruction);
    }
    StaticPlan::Step last{"the outputs that are other tensors too"};
    for (size_t i = 0; i < graph_.outputs.size(); ++i) {
      plan_.outputs[i].shape = shapes_[graph_.outputs[i]];
      addCopy(last, {Region::kOutput, static_cast<int64_t>(i)}, schedule_.outputs[i]);
    }
    if (!last.copies.empty()) plan_.steps.push_back(last);
    return std::move(plan_);
  }

 private:
  const Plan& planOf(const format::NodeT& node) const { return target_.plans[node.plan]; }

  std::string labelOf(const format::NodeT& node) const {
    const format::PluginT& plugin = target_.plugins[node.plugin];
    return detail::labelOf(node.name, plugin.name_space, plugin.name);
  }

  std::string whyNot(const format::NodeT& node) const {
    const format::TacticT& tactic = planOf(node).tactics[0];
    if (tactic.native) return fmt::format("its tactic {:?} is native code", tactic.name);
    if (!planOf(node).sizes.empty()) return "the size of its output depends on the data";
    if (node.rank_guessed) return "the rank of one of its inputs is not known";
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (planOf(node).inputs[i].scalar_type != 0 && node.inputs[i] >= 0 && file_.constant(node.inputs[i]).count() != 1)
        return fmt::format("its input {} is not one constant number", planOf(node).inputs[i].name);
    }
    for (const format::LaunchT& launch : tactic.launches) {
      if (node.kernels < 0 || !kernels_[node.kernels].contains(launch.kernel))
        return fmt::format("its kernel {} is not portable", launch.kernel);
      if (kernels_[node.kernels].at(launch.kernel)) return fmt::format("its kernel {} has a barrier", launch.kernel);
    }
    return "";
  }

  void requireExportable() const {
    std::vector<std::string> problems;
    for (const TensorSpec& input : plan_.inputs) {
      if (!input.shape || std::ranges::any_of(*input.shape, [](int64_t dim) { return dim < 0; }))
        problems.push_back(fmt::format("input {:?} has a dynamic shape; build the engine with --shape", input.name));
    }
    for (const auto& step : target_.steps) {
      if (step->node) {
        if (const std::string why = whyNot(*step->node); !why.empty())
          problems.push_back(labelOf(*step->node) + ": " + why);
        continue;
      }
      const pb::ModelProto part = parseModel(file_.segment(step->part->model));
      for (const pb::NodeProto& node : part.graph().node()) {
        if (node.domain() == FERRULE_GUEST_DOMAIN) continue;
        problems.push_back(detail::labelOf(node.name(), node.domain(), node.op_type()) + ": the delegate runs it");
      }
      if (problems.empty()) problems.emplace_back("the delegate runs a part of it");
    }
    if (problems.empty()) return;
    if (const size_t count = problems.size(); count > kMostProblemsShown + 1) {
      problems.resize(kMostProblemsShown);
      problems.push_back(fmt::format("and {} more", count - kMostProblemsShown));
    }
    if (!target_.freestanding) problems.emplace_back("build it for a freestanding target, such as arm/cortex-m4 or c");
    fail(ErrorCode::kInvalidArgument, "these stand in the way\n  {}", fmt::join(problems, "\n  "));
  }

  PlanValues evaluate(const format::NodeT& node) const {
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const format::PlanInputT& input = planOf(node).inputs[i];
      if (node.inputs[i] >= 0 && input.scalar_type == 0 &&
          std::cmp_not_equal(shapes_[node.inputs[i]].size(), input.rank))
        fail(ErrorCode::kInvalidEngine, "input {} has another rank than the engine was built for", input.name);
    }
    PlanValues values(planOf(node));
    values.evaluator().update([&](const Formula& leaf) -> int64_t {
      if (leaf.op == FERRULE_EXPR_WORKERS) return 1;
      const int32_t value = node.inputs[leaf.a];
      if (leaf.op == FERRULE_EXPR_DIMENSION) return shapes_[value][leaf.b];
      if (leaf.op == FERRULE_EXPR_STRIDE) return Tensor(nullptr, DataType::kUInt8, shapes_[value]).strides()[leaf.b];
      return readInteger(file_.constant(value).data(), graph_.values[value].type);
    });
    if (const std::string* broken = values.brokenRequirement()) fail(ErrorCode::kInvalidArgument, "{}", *broken);
    return values;
  }

  void findShapes() {
    for (int32_t i = 0; i < std::ssize(shapes_); ++i) shapes_[i] = file_.constant(i).shape();
    for (size_t i = 0; i < graph_.inputs.size(); ++i) shapes_[graph_.inputs[i]] = *plan_.inputs[i].shape;
    for (const auto& step : target_.steps) {
      try {
        const PlanValues values = evaluate(*step->node);
        for (size_t i = 0; i < step->node->outputs.size(); ++i) shapes_[step->node->outputs[i]] = values.outputShape(i);
      } catch (...) {
        rethrowWith(ErrorCode::kInvalidEngine, labelOf(*step->node));
      }
    }
  }

  int64_t bytesOf(int32_t value) const { return byteSizeOf(graph_.values[value].type, shapes_[value]); }

  /// The inputs and outputs are the caller's memory, so they take none of the arena.
  void placeTensors() {
    for (int32_t value = 0; value < std::ssize(shapes_); ++value) graph_.values[value].typicalBytes = bytesOf(value);
    for (const auto* ports : {&graph_.inputs, &graph_.outputs}) {
      for (const int32_t value : *ports) graph_.values[value].typicalBytes = 0;
    }
    schedule_ = makeSchedule(graph_, false);
    std::vector<int64_t> offsets;
    for (const Schedule::Slot& slot : schedule_.slots) {
      offsets.push_back(tensorBytes_);
      tensorBytes_ = aligned(tensorBytes_ + slot.typicalBytes);
    }
    plan_.arenaBytes = tensorBytes_;
    for (const Schedule::Register& each : schedule_.registers) {
      places_.push_back(each.output >= 0 ? Place{Region::kOutput, each.output}
                        : each.slot >= 0 ? Place{Region::kArena, offsets[each.slot]}
                                         : Place());
    }
    for (const Schedule::Instruction& instruction : schedule_.instructions) {
      if (instruction.kind == Schedule::Instruction::Kind::kInput)
        places_[instruction.outputs[0]] = {Region::kInput, static_cast<int64_t>(instruction.index)};
    }
  }

  /// A constant joins the weights when its address is first needed.
  Place placeOf(int32_t index) {
    if (index < 0) return {};
    if (places_[index].region == Region::kNowhere) {
      const Tensor constant = file_.constant(schedule_.registers[index].value);
      plan_.weights.resize(aligned(std::ssize(plan_.weights)));
      places_[index] = {Region::kWeights, std::ssize(plan_.weights)};
      plan_.weights.append(static_cast<const char*>(constant.data()), constant.byteSize());
    }
    return places_[index];
  }

  void addCopy(StaticPlan::Step& step, Place to, int32_t from) {
    const int64_t bytes = bytesOf(schedule_.registers[from].value);
    if (bytes != 0 && to != placeOf(from)) step.copies.push_back({to, placeOf(from), bytes});
  }

  void addStep(const Schedule::Instruction& instruction) try {
    const format::NodeT& node = *target_.steps[instruction.index]->node;
    const format::TacticT& tactic = planOf(node).tactics[0];
    const PlanValues values = evaluate(node);
    StaticPlan::Step& step = plan_.steps.emplace_back(StaticPlan::Step{labelOf(node), {}, {}, planOf(node).faults});
    for (size_t i = 0; i < node.outputs.size(); ++i) {
      const int32_t alias = planOf(node).outputs[i].alias;
      if (alias < 0) continue;
      if (bytesOf(node.inputs[alias]) != bytesOf(node.outputs[i]))
        fail(ErrorCode::kInvalidArgument, "an output has another size than the input that it aliases");
      addCopy(step, placeOf(instruction.outputs[i]), instruction.inputs[alias]);
    }
    const int64_t workspaceEnd = tensorBytes_ + aligned(values.get(tactic.workspace, "the workspace", 0));
    for (const format::LaunchT& declared : tactic.launches) {
      StaticPlan::Launch launch{node.kernels, declared.kernel, values.geometry(declared, kNoLaunchLimits)};
      if (launch.geometry.grid[0] == 0) continue;
      launch.sharedMem = {launch.geometry.sharedMem != 0 ? Region::kArena : Region::kNowhere, workspaceEnd};
      plan_.arenaBytes = std::max(plan_.arenaBytes, workspaceEnd + launch.geometry.sharedMem);
      for (const format::Arg& arg : declared.args) launch.args.push_back(valueOf(arg, node, instruction, values));
      plan_.kernels[node.kernels][declared.kernel] = false;
      step.launches.push_back(std::move(launch));
    }
  } catch (...) {
    rethrowWith(ErrorCode::kInvalidEngine, labelOf(*target_.steps[instruction.index]->node));
  }

  std::variant<Place, int64_t, float> valueOf(const format::Arg& arg, const format::NodeT& node,
                                              const Schedule::Instruction& instruction, const PlanValues& values) {
    if (arg.kind() == FERRULE_ARG_OUTPUT) return placeOf(instruction.outputs[arg.index()]);
    if (arg.kind() == FERRULE_ARG_WORKSPACE) return Place{Region::kArena, tensorBytes_};
    if (arg.kind() == FERRULE_ARG_REPORT) return Place{Region::kReport};
    if (arg.kind() == FERRULE_ARG_FLOAT32) return arg.real();
    if (arg.kind() == FERRULE_ARG_INT64) return values.get(arg.index(), "a kernel's argument");
    if (arg.kind() == FERRULE_ARG_INT32)
      return values.get(arg.index(), "a kernel's int argument", INT32_MIN, INT32_MAX);
    const int32_t scalarType = planOf(node).inputs[arg.index()].scalar_type;
    if (scalarType == 0) return placeOf(instruction.inputs[arg.index()]);
    const Tensor scalar = file_.constant(node.inputs[arg.index()]);
    if (scalarType == FERRULE_INT64) return scalar ? readInteger(scalar.data(), scalar.type()) : 0;
    return scalar ? static_cast<float>(readReal(scalar.data(), scalar.type())) : 0.0F;
  }

  const EngineFile& file_;
  const format::TargetT& target_;
  Graph graph_;
  std::vector<Shape> shapes_;  ///< By value.
  std::vector<KernelNames> kernels_;
  Schedule schedule_;
  std::vector<Place> places_;  ///< By register.
  int64_t tensorBytes_ = 0;    ///< The workspace follows them.
  StaticPlan plan_;
};

}  // namespace

StaticPlan makeStaticPlan(const EngineFile& file, const format::TargetT& target) {
  return Planner(file, target).plan();
}

}  // namespace ferrule::detail
