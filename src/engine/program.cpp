#include "engine/program.hpp"

#include <ferrule/transport.hpp>

#include "transport/transfer.hpp"

namespace ferrule::detail {

Program::Program(Graph steps, std::vector<Work> stepWork, transport::Device& target, int threadCount)
    : device(target.shared_from_this()),
      graph(std::move(steps)),
      work(std::move(stepWork)),
      schedule(makeSchedule(graph, target.info().hasUnifiedMemory)),
      threads(transport::hostDevice().threads(threadCount)) {
  constants.reserve(schedule.registers.size());
  for (const Schedule::Register& place : schedule.registers) {
    const Tensor& constant = graph.values[place.value].constant;
    constants.push_back(
        constant && place.onDevice
            ? transferTensor(constant, target, target.info().hasUnifiedMemory ? Transfer::kCheapest : Transfer::kCopy)
            : constant);
  }
}

std::unique_ptr<Program> Program::single(const std::shared_ptr<const BoundOperator>& op,
                                         const std::vector<Tensor>& constants, int threadCount) {
  const Plan& plan = op->plan();
  Graph graph;
  Graph::Step step{.onDevice = !op->device().isHost(), .plan = &plan};
  const auto addValue = [&](const std::string& name, int32_t type, const Tensor& constant) {
    graph.values.push_back({name, fromOnnx(type), 0, constant});
    return static_cast<int32_t>(graph.values.size() - 1);
  };
  for (size_t i = 0; i < plan.inputs.size(); ++i) {
    const format::PlanInputT& input = plan.inputs[i];
    const Tensor constant = i < constants.size() ? constants[i] : Tensor();
    step.inputs.push_back(input.type != 0 ? addValue(input.name, input.type, constant) : -1);
    if (input.type != 0 && !constant) graph.inputs.push_back(step.inputs.back());
  }
  for (const format::PlanOutputT& output : plan.outputs) step.outputs.push_back(addValue(output.name, output.type, {}));
  graph.outputs = step.outputs;
  graph.steps.push_back(std::move(step));
  return std::make_unique<Program>(std::move(graph), std::vector<Work>{{op, nullptr}}, op->device(), threadCount);
}

}  // namespace ferrule::detail
