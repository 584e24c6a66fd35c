#include "export/registered_code.hpp"

#include <algorithm>
#include <map>

#include "binding/bound_operator.hpp"
#include "binding/plugin_lookup.hpp"
#include "core/fail.hpp"

namespace ferrule::detail {

format::TargetT withRegisteredCode(const EngineFile& file, const format::TargetT& target,
                                   const PluginRegistry& registry) {
  format::TargetT result = target;
  result.plans.clear();
  result.modules.clear();
  std::map<std::string, int32_t> modules;  // By their source: a module may end with its instance.
  for (const auto& step : result.steps) {
    if (!step->node) continue;
    format::NodeT& node = *step->node;
    const format::PluginT& plugin = target.plugins[node.plugin];
    const Plan& stored = target.plans[node.plan];
    const CreatorHandle creator = requireCreator(registry, file, plugin, CreatorKind::kOperator,
                                                 fmt::format("node {:?}", node.name), node.kernels >= 0);
    try {
      std::vector<Tensor> constants;
      constants.reserve(node.inputs.size());
      for (const int32_t value : node.inputs) constants.push_back(file.constant(value));
      const Instance instance(creator, node.fields, std::move(constants));
      const PlanWithCode definition = instance.define(signatureOf(stored));
      const auto& tactics = definition.plan.tactics;
      auto tactic = std::ranges::find(tactics, stored.tactics[0].name, &format::TacticT::name);
      if (tactic == tactics.end()) tactic = std::ranges::find(tactics, false, &format::TacticT::native);
      if (tactic == tactics.end()) fail(ErrorCode::kNotFound, "it has no tactic {:?}", stored.tactics[0].name);
      file.requireFit(node, definition.plan);
      node.plan = static_cast<int32_t>(result.plans.size());
      result.plans.emplace_back(definition.plan).tactics = {*tactic};
      node.kernels = -1;
      if (definition.code[tactic - tactics.begin()].module == nullptr) continue;
      const transport::KernelCode code = definition.kernelCode(tactic - tactics.begin());
      const auto [module, isNew] = modules.try_emplace(code.source, result.modules.size());
      if (isNew) result.modules.push_back({{}, code.name, code.source});
      node.kernels = module->second;
    } catch (...) {
      rethrowWith(ErrorCode::kPlugin, labelOf(node.name, plugin.name_space, plugin.name));
    }
  }
  return result;
}

}  // namespace ferrule::detail
