#include <ferrule/inspect.hpp>

#include <algorithm>

#include "binding/schedule.hpp"
#include "core/fail.hpp"
#include "format/engine_file.hpp"
#include "format/plan.hpp"

namespace ferrule {
namespace {

using detail::EngineFile;
using detail::Schedule;

NodeInfo describeNode(const format::NodeT& node, const format::TargetT& target) {
  const detail::Plan& plan = target.plans[node.plan];
  const format::PluginT& plugin = target.plugins[node.plugin];
  const format::TacticT& tactic = plan.tactics[0];
  const auto text = [&](int32_t formula) { return detail::formulaText(plan, formula); };
  const auto texts = [&](std::span<const int32_t> formulas) {
    std::vector<std::string> result;
    std::ranges::transform(formulas, std::back_inserter(result), text);
    return result;
  };
  NodeInfo info{.name = node.name,
                .op = qualifiedName(plugin.name_space, plugin.name),
                .version = plugin.version,
                .library = plugin.library,
                .tactic = tactic.name,
                .fields = detail::restoreFields(node.fields),
                .workspace = text(tactic.workspace)};
  for (const format::PlanOutputT& output : plan.outputs) info.outputShapes[output.name] = texts(output.dims);
  for (const format::LaunchT& launch : tactic.launches) {
    const std::span params(launch.params);
    info.launches.push_back({launch.kernel, texts(params.first(3)), texts(params.subspan(3, 3)), text(params[6])});
  }
  return info;
}

StepInfo describeStep(const format::StepT& step, const format::TargetT& target) {
  if (step.node)
    return {"operator",
            step.node->on_device ? target.device : "cpu://",
            step.node->name,
            {describeNode(*step.node, target)},
            {}};
  StepInfo info{"delegate", step.part->on_device ? target.device : "cpu://", step.part->delegate->name, {}, {}};
  for (const auto& guest : step.part->guests) {
    for (const auto& node : guest->nodes) info.nodes.push_back(describeNode(*node, target));
  }
  for (const format::OpCountT& count : step.part->op_counts) info.delegatedOps[count.op] = count.count;
  return info;
}

/// Adds the tensors that stay inside a region, and makes room for as many as are in use at once.
void addToArena(const detail::RegionGraph& region, const detail::Dataflow& flow, BufferInfo& arena) {
  std::vector<size_t> lastUses(region.tensors.size());
  for (size_t node = 0; node < region.nodes.size(); ++node) {
    for (const auto* tensors : {&region.nodes[node].inputs, &region.nodes[node].outputs}) {
      for (const int32_t tensor : *tensors) {
        if (tensor >= 0) lastUses[tensor] = node;
      }
    }
  }
  constexpr int64_t kLargest = int64_t{1} << 40;
  std::vector<int64_t> freedAfter(region.nodes.size());
  int64_t inUse = 0;
  for (size_t node = 0; node < region.nodes.size(); ++node) {
    for (const int32_t tensor : region.nodes[node].outputs) {
      if (region.tensors[tensor].output >= 0 || flow.steps[region.nodes[node].step].replaces > 0) continue;
      const detail::Dataflow::Value& value = flow.values[region.tensors[tensor].value];
      const int64_t bytes = std::clamp<int64_t>(value.typicalBytes, 0, kLargest);
      arena.tensors.emplace_back(value.name);
      inUse += bytes;
      freedAfter[lastUses[tensor]] += bytes;
    }
    arena.typicalBytes = std::max(arena.typicalBytes, inUse);
    inUse -= freedAfter[node];
  }
}

TargetInfo describeTarget(const EngineFile& file, const format::TargetT& target) {
  TargetInfo info{target.name, target.config, target.needs, target.device};
  if (!target.processor.empty()) info.needs.insert(info.needs.begin(), target.processor);
  const auto flow = detail::Dataflow::of(file, target);
  const Schedule schedule = detail::makeSchedule(flow, {target.unified_memory});
  const auto side = [&](bool onDevice) { return onDevice ? target.device : "cpu://"; };
  const auto addCopy = [&](const Schedule::Register& place, bool toDevice) {
    info.steps.push_back(
        {target.unified_memory ? "share" : "copy", side(toDevice), std::string(flow.values[place.value].name), {}, {}});
  };
  for (const Schedule::Instruction& instruction : schedule.instructions) {
    if (instruction.kind == Schedule::Instruction::Kind::kRegion) {
      for (const auto& node : schedule.regions[instruction.index].nodes)
        info.steps.push_back(describeStep(*target.steps[node.step], target));
      continue;
    }
    if (instruction.kind == Schedule::Instruction::Kind::kDelegate) {
      info.steps.push_back(describeStep(*target.steps[instruction.index], target));
      continue;
    }
    const Schedule::Register& place = schedule.registers[instruction.outputs[0]];
    if (instruction.kind == Schedule::Instruction::Kind::kCopy || place.onDevice) addCopy(place, place.onDevice);
  }
  for (const int32_t output : schedule.outputs) {
    if (schedule.registers[output].onDevice) addCopy(schedule.registers[output], false);
  }

  for (const Schedule::Slot& slot : schedule.slots)
    info.buffers.push_back({side(slot.onDevice), slot.typicalBytes, {}});
  for (const Schedule::Register& place : schedule.registers) {
    if (place.slot >= 0) info.buffers[place.slot].tensors.emplace_back(flow.values[place.value].name);
  }
  for (const bool onDevice : {false, true}) {
    BufferInfo arena{side(onDevice)};
    for (const detail::RegionGraph& region : schedule.regions) {
      if (region.onDevice == onDevice) addToArena(region, flow, arena);
    }
    if (!arena.tensors.empty()) info.buffers.push_back(std::move(arena));
  }
  for (const format::ModuleT& module : target.modules) {
    KernelInfo& kernel =
        info.kernels.emplace_back(module.name, std::vector<std::string>(), module.architecture, module.oldest_driver);
    if (!module.source.empty()) kernel.forms.emplace_back("source");
    if (!module.ptx.empty()) kernel.forms.emplace_back("ptx");
    if (module.binary < 0) continue;
    kernel.forms.emplace_back(target.device.starts_with("cuda:") && module.architecture.starts_with("sm_") ? "cubin"
                                                                                                           : "binary");
    kernel.binaryOffset = file.segment(module.binary).data() - file.bytes().data();
    kernel.binaryBytes = file.segment(module.binary).size();
  }
  return info;
}

}  // namespace

EngineInfo inspect(const std::filesystem::path& path) try {
  const EngineFile file = EngineFile::read(path);
  const format::EngineT& description = file.description();
  EngineInfo info{
      file.version(), file.bytes().size, file.specs(description.inputs), file.specs(description.outputs), {}, {}};
  for (const format::LibraryT& library : description.libraries) info.embeddedLibraries.push_back(library.name);
  for (const auto& target : description.targets) info.targets.push_back(describeTarget(file, *target));
  return info;
} catch (...) {
  detail::rethrowWith(ErrorCode::kInvalidEngine, "cannot inspect " + path.string());
}

bool isEngineFile(const std::filesystem::path& path) {
  const detail::InputFile file(path);
  return EngineFile::hasMagic(file.read(0, std::min<uint64_t>(file.size(), 8)).view());
}

}  // namespace ferrule
