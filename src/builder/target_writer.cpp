#include "builder/target_writer.hpp"

#include <ferrule/interrupt.hpp>
#include <ferrule/transport.hpp>

#include <algorithm>
#include <map>

#include "builder/part_writer.hpp"
#include "core/fail.hpp"

namespace ferrule::detail {
namespace {

using StoredNodes = std::vector<std::unique_ptr<format::NodeT>>;

class TargetWriter {
 public:
  TargetWriter(const Graph& graph, EngineWriter& engine, BuildTarget& target)
      : graph_(graph), engine_(engine), built_(target), target_(target.describe()) {}

  std::unique_ptr<format::TargetT> write(const CreatorHandle& delegate, bool asWritten) {
    const auto addStep = [&]() -> format::StepT& {
      return *target_->steps.emplace_back(std::make_unique<format::StepT>());
    };
    for (const Node& group : graph_.main.nodes) {
      if (group.kind == Node::Kind::kPart) {
        format::PartT& part = *(addStep().part = writePart(group));
        part.delegate = engine_.plugin(*delegate);
        part.as_written = asWritten;
        continue;
      }
      for (auto& node : writeNodes(group)) addStep().node = std::move(node);
    }
    return std::move(target_);
  }

 private:
  std::vector<int32_t> valuesOf(const std::vector<ValueId>& values) {
    std::vector<int32_t> stored;
    stored.reserve(values.size());
    for (const ValueId value : values) stored.push_back(engine_.value(graph_, value));
    return stored;
  }

  std::unique_ptr<format::PartT> writePart(const Node& group) {
    const PartModel model = makePartModel(graph_, group);
    auto part = std::make_unique<format::PartT>();
    part->on_device = group.site == Site::kDevice;
    part->model = engine_.segment(serialize(model.proto));
    part->inputs = valuesOf(model.inputs);
    part->outputs = valuesOf(group.outputs);
    part->weights = valuesOf(model.weights);
    for (const auto& [op, count] : model.opCounts) part->op_counts.push_back({{}, op, count});
    for (const auto& [type, region, inputs] : model.guests) {
      format::GuestT& guest = *part->guests.emplace_back(std::make_unique<format::GuestT>());
      guest.type = type;
      guest.nodes = writeNodes(*region);
      guest.inputs = valuesOf(inputs);
      guest.outputs = valuesOf(region->outputs);
    }
    return part;
  }

  StoredNodes writeNodes(const Node& region) {
    StoredNodes stored;
    for (const Node& node : region.inner) {
      for (const Node& replaced : node.inner) stored.push_back(writeNode(replaced));
      stored.push_back(writeNode(node));
    }
    return stored;
  }

  std::unique_ptr<format::NodeT> writeNode(const Node& node) try {
    Interrupter::check();
    const Plan& plan = node.match.plan();
    auto stored = std::make_unique<format::NodeT>();
    stored->name = node.name;
    stored->plugin = writePlugin(*node.match.instance->creator(), !plan.tactics[node.tactic].native);
    stored->fields = storeFields(node.match.instance->fields());
    stored->plan = writePlan(node);
    stored->rank_guessed = node.match.isRankGuessed;
    stored->kernels = writeModule(node);
    stored->on_device = node.site == Site::kDevice;
    stored->early = node.isEarly;
    stored->replaces = static_cast<int32_t>(node.inner.size());
    stored->inputs = valuesOf(node.inputs);
    stored->inputs.resize(plan.inputs.size(), -1);
    stored->outputs = valuesOf(node.outputs);
    stored->outputs.resize(plan.outputs.size(), -1);
    for (size_t i = 0; i < plan.outputs.size(); ++i) {
      if (stored->outputs[i] >= 0) continue;
      stored->outputs[i] =
          engine_.unusedValue(fmt::format("{}/{}/unused{}", node.name, plan.outputs[i].name, i), plan.outputs[i].type);
    }
    return stored;
  } catch (...) {
    rethrowWith(ErrorCode::kPlugin, node.label());
  }

  int32_t writePlugin(const Creator& creator, bool hasOnlyKernels) {
    auto plugin = engine_.plugin(creator, hasOnlyKernels);
    const auto [entry, isNew] = plugins_.try_emplace(&creator, target_->plugins.size());
    if (isNew) target_->plugins.push_back(std::move(*plugin));
    return entry->second;
  }

  int32_t writePlan(const Node& node) {
    const PlanWithCode& definition = *node.match.definition;
    const auto [entry, isNew] = plans_.try_emplace({&definition, node.tactic}, target_->plans.size());
    if (!isNew) return entry->second;
    const format::TacticT& tactic = definition.plan.tactics[node.tactic];
    target_->plans.emplace_back(definition.plan).tactics = {tactic};
    for (const std::string& need : tactic.needs) {
      if (std::ranges::count(target_->needs, need) == 0) target_->needs.push_back(need);
    }
    // Without the device, the same kernels for the CPU tell whether the launches fit them.
    const FerruleModule* module = definition.code[node.tactic].module;
    if (sideOf(node).device() == nullptr && module != nullptr && module->functions != nullptr && tactic.scheme.empty())
      checkLaunches(definition.plan, tactic, *transport::hostDevice().module({.functions = module->functions}),
                    module->name);
    return entry->second;
  }

  int32_t writeModule(const Node& node) {
    const PlanWithCode& definition = *node.match.definition;
    const FerruleModule* module = definition.code[node.tactic].module;
    if (module == nullptr) return -1;
    const auto [entry, isNew] = modules_.try_emplace({module, node.site}, target_->modules.size());
    if (!isNew) return entry->second;
    const transport::KernelCode code =
        sideOf(node).compile(definition.kernelCode(node.tactic), node.match.instance->creator()->library.empty());
    const int32_t binary = code.binary.empty() ? -1 : engine_.segment(Blob::copyOf(bytesOf(code.binary)));
    target_->modules.push_back({{}, code.name, code.source, code.ptx, binary, code.architecture, code.oldestDriver});
    return entry->second;
  }

  Side& sideOf(const Node& node) { return built_.side(node.site == Site::kDevice); }

  const Graph& graph_;
  EngineWriter& engine_;
  BuildTarget& built_;
  std::unique_ptr<format::TargetT> target_;
  std::map<const Creator*, int32_t> plugins_;
  std::map<std::pair<const PlanWithCode*, size_t>, int32_t> plans_;
  std::map<std::pair<const FerruleModule*, Site>, int32_t> modules_;
};

}  // namespace

std::unique_ptr<format::TargetT> writeTarget(const Graph& graph, EngineWriter& engine, BuildTarget& target,
                                             const CreatorHandle& delegate, bool asWritten) {
  return TargetWriter(graph, engine, target).write(delegate, asWritten);
}

}  // namespace ferrule::detail
