#include "export/static_plan.hpp"

#include <fmt/ranges.h>

#include <algorithm>

#include "binding/bound_operator.hpp"
#include "builder/proto.hpp"
#include "core/fail.hpp"
#include "execution/region_layout.hpp"
#include "format/plan.hpp"

namespace ferrule::detail {
namespace {

using Place = StaticPlan::Place;
using Area = Place::Area;

constexpr size_t kMostProblemsShown = 20;
constexpr int64_t kLargestArena = int64_t{1} << 40;
constexpr transport::LaunchLimits kNoLaunchLimits{
    {INT32_MAX, INT32_MAX, INT32_MAX}, {1024, 1024, 1024}, 1024, INT32_MAX};

int64_t aligned(int64_t bytes) {
  if (bytes > kLargestArena) fail(ErrorCode::kInvalidEngine, "it needs more than 2^40 bytes of memory");
  return (bytes + kStaticAlignment - 1) / kStaticAlignment * kStaticAlignment;
}

class Planner final : private RegionLayout::Operators {
 public:
  Planner(const EngineFile& file, const format::TargetT& target)
      : file_(file), target_(target), flow_(Dataflow::of(file, target)) {
    for (const format::ModuleT& module : target.modules) kernels_.push_back(findKernels(module.source));
    plan_.inputs = file.specs(file.description().inputs);
    plan_.outputs = file.specs(file.description().outputs);
  }

  StaticPlan plan() {
    requireExportable();
    // With no delegate, no device and no shape that a run decides, all the nodes are one region.
    for (Dataflow::Step& step : flow_.steps) step.onDevice = step.isEarly = false;
    schedule_ = makeSchedule(flow_);
    findPorts();
    for (const Schedule::Instruction& instruction : schedule_.instructions) {
      if (instruction.kind == Schedule::Instruction::Kind::kRegion) addRegion(instruction);
    }
    StaticPlan::Step last{"the outputs that are other tensors too"};
    for (size_t i = 0; i < schedule_.outputs.size(); ++i) {
      const int32_t index = schedule_.outputs[i];
      plan_.outputs[i].shape = tensors_[index].shape();
      const Place to{Area::kOutput, static_cast<int64_t>(i)};
      const auto bytes = static_cast<int64_t>(tensors_[index].byteSize());
      if (bytes != 0 && to != placeOfRegister(index)) last.copies.push_back({to, placeOfRegister(index), bytes});
    }
    if (!last.copies.empty()) plan_.steps.push_back(last);
    return std::move(plan_);
  }

 private:
  const Plan& planOf(const format::NodeT& node) const { return target_.plans[node.plan]; }
  const format::NodeT& nodeAt(size_t index) const { return *target_.steps[index]->node; }

  std::string labelOf(const format::NodeT& node) const {
    const format::PluginT& plugin = target_.plugins[node.plugin];
    return detail::labelOf(node.name, plugin.name_space, plugin.name);
  }

  std::string label(size_t node) const override { return labelOf(nodeAt(node)); }

  NodeFormulas refit(size_t /*node*/, const Signature& /*signature*/) override {
    fail(ErrorCode::kInvalidEngine, "an input has another rank than the engine was built for");
  }

  void runEarly(size_t /*node*/) override { fail(ErrorCode::kInvalidEngine, "it would have to run during the export"); }

  std::string whyNot(const format::NodeT& node) const {
    const format::TacticT& tactic = planOf(node).tactics[0];
    if (tactic.native) return fmt::format("its tactic {:?} is native code", tactic.name);
    if (!planOf(node).sizes.empty()) return "the size of its output depends on the data";
    if (node.rank_guessed) return "the rank of one of its inputs is not known";
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      if (planOf(node).inputs[i].scalar_type != 0 && node.inputs[i] >= 0 && !file_.constant(node.inputs[i]))
        return fmt::format("its input {} is not a constant", planOf(node).inputs[i].name);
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

  /// The inputs and outputs are the caller's memory, so they take none of the arena.
  void findPorts() {
    for (const Schedule::Register& each : schedule_.registers) {
      const int32_t constant = flow_.values[each.value].constant;
      tensors_.push_back(constant >= 0 ? flow_.constants[constant] : Tensor());
      places_.push_back(each.output >= 0 ? Place{Area::kOutput, each.output} : Place());
    }
    for (const Schedule::Instruction& instruction : schedule_.instructions) {
      if (instruction.kind != Schedule::Instruction::Kind::kInput) continue;
      const TensorSpec& input = plan_.inputs[instruction.index];
      tensors_[instruction.outputs[0]] = Tensor(nullptr, input.type, *input.shape);
      places_[instruction.outputs[0]] = {Area::kInput, static_cast<int64_t>(instruction.index)};
    }
  }

  /// A constant joins the weights when its address is first needed.
  Place placeOfRegister(int32_t index) {
    if (places_[index].area == Area::kNowhere) {
      plan_.weights.resize(aligned(std::ssize(plan_.weights)));
      places_[index] = {Area::kWeights, 0, std::ssize(plan_.weights)};
      plan_.weights.append(static_cast<const char*>(tensors_[index].data()), tensors_[index].byteSize());
    }
    return places_[index];
  }

  Place placeOf(int32_t tensor) {
    if (tensor < 0) return {};
    const RegionLayout::Place& place = layout_->place(tensor);
    if (layout_->isInArena(place.root)) return {Area::kArena, 0, layout_->place(place.root).start + place.offset};
    const RegionGraph::Tensor& port = schedule_.regions[0].tensors[place.root];
    Place found = placeOfRegister(port.input >= 0 ? region_->inputs[port.input] : region_->outputs[port.output]);
    found.offset += place.offset;
    return found;
  }

  void addRegion(const Schedule::Instruction& instruction) {
    region_ = &instruction;
    const RegionGraph& graph = schedule_.regions[0];
    layout_.emplace(graph, flow_, LayoutOptions{kHost, kStaticAlignment});
    for (size_t i = 0; i < instruction.inputs.size(); ++i) layout_->setInput(i, tensors_[instruction.inputs[i]]);
    layout_->layOut(1, *this);
    plan_.arenaBytes = aligned(layout_->arenaBytes());
    for (size_t i = 0; i < graph.outputs.size(); ++i) {
      const int32_t tensor = graph.outputs[i];
      tensors_[instruction.outputs[i]] = Tensor(nullptr, graph.tensors[tensor].type, layout_->place(tensor).shape);
    }
    for (size_t node = 0; node < graph.nodes.size(); ++node) {
      if (layout_->node(node).runs) addStep(node);
    }
  }

  void addStep(size_t index) try {
    const format::NodeT& node = nodeAt(index);
    const RegionGraph::Node& wiring = schedule_.regions[0].nodes[index];
    StaticPlan::Step& step = plan_.steps.emplace_back(StaticPlan::Step{labelOf(node), {}, {}, planOf(node).faults});
    for (size_t i = 0; i < wiring.outputs.size(); ++i) {
      if (const int32_t input = layout_->copiedInto(index, i); input >= 0)
        step.copies.push_back(
            {placeOf(wiring.outputs[i]), placeOf(wiring.inputs[input]), layout_->place(wiring.outputs[i]).bytes});
    }
    const int64_t arenaEnd = aligned(layout_->arenaBytes());
    for (const format::LaunchT& declared : planOf(node).tactics[0].launches) {
      const auto geometry = layout_->node(index).formulas.values().geometry(declared, kNoLaunchLimits);
      if (geometry.grid[0] == 0) continue;
      StaticPlan::Launch launch{node.kernels, declared.kernel, geometry};
      launch.sharedMem = {geometry.sharedMem != 0 ? Area::kArena : Area::kNowhere, 0, arenaEnd};
      plan_.arenaBytes = std::max(plan_.arenaBytes, arenaEnd + geometry.sharedMem);
      for (const format::Arg& arg : declared.args) launch.args.push_back(valueOf(arg, index));
      plan_.kernels[node.kernels][declared.kernel] = false;
      step.launches.push_back(std::move(launch));
    }
  } catch (...) {
    rethrowWith(ErrorCode::kInvalidEngine, label(index));
  }

  std::variant<Place, int64_t, float> valueOf(const format::Arg& arg, size_t index) {
    const RegionGraph::Node& wiring = schedule_.regions[0].nodes[index];
    const NodeFormulas& formulas = layout_->node(index).formulas;
    if (arg.kind() == FERRULE_ARG_OUTPUT) return placeOf(wiring.outputs[arg.index()]);
    if (arg.kind() == FERRULE_ARG_WORKSPACE) return Place{Area::kArena, 0, layout_->node(index).workspaceStart};
    if (arg.kind() == FERRULE_ARG_REPORT) return Place{Area::kReport};
    if (arg.kind() == FERRULE_ARG_FLOAT32) return arg.real();
    if (arg.kind() == FERRULE_ARG_INT64) return formulas.values().get(arg.index(), "a kernel's argument");
    if (arg.kind() == FERRULE_ARG_INT32)
      return formulas.values().get(arg.index(), "a kernel's int argument", INT32_MIN, INT32_MAX);
    const int32_t scalarType = formulas.plan().inputs[arg.index()].scalar_type;
    if (scalarType == 0) return placeOf(wiring.inputs[arg.index()]);
    const void* scalar = formulas.operands()[arg.index()].data;
    if (scalarType == FERRULE_INT64) return scalar != nullptr ? *static_cast<const int64_t*>(scalar) : 0;
    return scalar != nullptr ? *static_cast<const float*>(scalar) : 0.0F;
  }

  const EngineFile& file_;
  const format::TargetT& target_;
  Dataflow flow_;
  std::vector<KernelNames> kernels_;
  Schedule schedule_;
  std::vector<Tensor> tensors_;  ///< By register. Only the constants have data.
  std::vector<Place> places_;    ///< By register.
  const Schedule::Instruction* region_ = nullptr;
  std::optional<RegionLayout> layout_;
  StaticPlan plan_;
};

}  // namespace

StaticPlan makeStaticPlan(const EngineFile& file, const format::TargetT& target) {
  return Planner(file, target).plan();
}

}  // namespace ferrule::detail
