#include <ferrule/inspect.hpp>

#include <algorithm>

#include "core/fail.hpp"
#include "format/engine_file.hpp"
#include "format/plan.hpp"
#include "binding/schedule.hpp"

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
  for (const auto& guest : step.part->guests) info.nodes.push_back(describeNode(*guest, target));
  for (const format::OpCountT& count : step.part->op_counts) info.delegatedOps[count.op] = count.count;
  return info;
}

TargetInfo describeTarget(const EngineFile& file, const format::TargetT& target) {
  TargetInfo info{target.name, target.config, target.needs, target.device};
  if (!target.processor.empty()) info.needs.insert(info.needs.begin(), target.processor);
  const detail::Graph graph = file.graph(target);
  const Schedule schedule = detail::makeSchedule(graph, target.unified_memory);
  const auto side = [&](bool onDevice) { return onDevice ? target.device : "cpu://"; };
  const auto addCopy = [&](const Schedule::Register& place, bool toDevice) {
    info.steps.push_back({target.unified_memory ? "share" : "copy",
                          side(toDevice),
                          std::string(graph.values[place.value].name),
                          {},
                          {}});
  };
  for (const Schedule::Instruction& instruction : schedule.instructions) {
    if (instruction.kind == Schedule::Instruction::Kind::kStep) {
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
    if (place.slot >= 0) info.buffers[place.slot].tensors.emplace_back(graph.values[place.value].name);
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
      EngineFile::kVersion, file.bytes().size, file.specs(description.inputs), file.specs(description.outputs), {}, {}};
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
