#include "binding/dataflow.hpp"

#include <unordered_map>

namespace ferrule::detail {
namespace {

/// Takes from a file the values that some steps use, and no others.
class DataflowReader {
 public:
  DataflowReader(const EngineFile& file, const format::TargetT& target) : file_(file), target_(target) {}

  int32_t value(int32_t stored) {
    if (stored < 0) return -1;
    const auto [entry, isNew] = indices_.try_emplace(stored, flow.values.size());
    const format::ValueT& described = file_.description().values[stored];
    if (isNew) flow.addValue(described.name, fromOnnx(described.type), described.typical_bytes, file_.constant(stored));
    return entry->second;
  }

  std::vector<int32_t> values(std::vector<int32_t> stored) {
    for (int32_t& each : stored) each = value(each);
    return stored;
  }

  void add(const format::NodeT& node) {
    flow.steps.push_back({values(node.inputs), values(node.outputs), node.on_device, &target_.plans[node.plan],
                          node.early, node.replaces});
  }

  void add(const format::PartT& part) {
    flow.steps.push_back({values(part.inputs), values(part.outputs), part.on_device});
  }

  Dataflow flow;

 private:
  const EngineFile& file_;
  const format::TargetT& target_;
  std::unordered_map<int32_t, int32_t> indices_;
};

}  // namespace

Dataflow Dataflow::of(const EngineFile& file, const format::TargetT& target) {
  DataflowReader reader(file, target);
  for (const format::PortT& port : file.description().inputs) reader.flow.inputs.push_back(reader.value(port.value));
  for (const auto& step : target.steps) {
    if (step->node) reader.add(*step->node);
    if (step->part) reader.add(*step->part);
  }
  for (const format::PortT& port : file.description().outputs) reader.flow.outputs.push_back(reader.value(port.value));
  return std::move(reader.flow);
}

Dataflow Dataflow::of(const EngineFile& file, const format::TargetT& target, const format::GuestT& guest) {
  DataflowReader reader(file, target);
  reader.flow.inputs = reader.values(guest.inputs);
  for (const auto& node : guest.nodes) reader.add(*node);
  reader.flow.outputs = reader.values(guest.outputs);
  return std::move(reader.flow);
}

Dataflow Dataflow::of(const Plan& plan, bool onDevice, const std::vector<Tensor>& constants) {
  Dataflow flow;
  Step step{.onDevice = onDevice, .plan = &plan};
  for (size_t i = 0; i < plan.inputs.size(); ++i) {
    const format::PlanInputT& input = plan.inputs[i];
    const Tensor constant = i < constants.size() ? constants[i] : Tensor();
    step.inputs.push_back(input.type != 0 ? flow.addValue(input.name, fromOnnx(input.type), 0, constant) : -1);
    if (input.type != 0 && !constant) flow.inputs.push_back(step.inputs.back());
  }
  for (const format::PlanOutputT& output : plan.outputs)
    step.outputs.push_back(flow.addValue(output.name, fromOnnx(output.type), 0, {}));
  flow.outputs = step.outputs;
  flow.steps.push_back(std::move(step));
  return flow;
}

int32_t Dataflow::addValue(std::string_view name, DataType type, int64_t typicalBytes, const Tensor& constant) {
  values.push_back({name, type, typicalBytes, constant ? static_cast<int32_t>(constants.size()) : -1});
  if (constant) constants.push_back(constant);
  return static_cast<int32_t>(values.size() - 1);
}

}  // namespace ferrule::detail
