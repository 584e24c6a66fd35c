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
  const Transfer transfer = target.info().hasUnifiedMemory ? Transfer::kCheapest : Transfer::kCopy;
  for (int32_t index = 0; index < std::ssize(schedule.registers); ++index) {
    const Schedule::Register& place = schedule.registers[index];
    if (graph.values[place.value].constant < 0) continue;
    const Tensor& constant = graph.constants[graph.values[place.value].constant];
    constants.emplace_back(index, place.onDevice ? transferTensor(constant, target, transfer) : constant);
  }
}

std::unique_ptr<Program> Program::single(const std::shared_ptr<const BoundOperator>& op,
                                         const std::vector<Tensor>& constants, int threadCount) {
  const Plan& plan = op->plan();
  Graph graph;
  std::vector<int32_t> operands;
  for (size_t i = 0; i < plan.inputs.size(); ++i) {
    const format::PlanInputT& input = plan.inputs[i];
    const Tensor constant = i < constants.size() ? constants[i] : Tensor();
    operands.push_back(input.type != 0 ? graph.addValue(input.name, fromOnnx(input.type), 0, constant) : -1);
    if (input.type != 0 && !constant) graph.inputs.push_back(operands.back());
  }
  for (const format::PlanOutputT& output : plan.outputs)
    graph.outputs.push_back(operands.emplace_back(graph.addValue(output.name, fromOnnx(output.type), 0, {})));
  const std::span all(operands);
  graph.steps.push_back({all.first(plan.inputs.size()), all.last(plan.outputs.size()), !op->device().isHost(), &plan});
  auto program =
      std::make_unique<Program>(std::move(graph), std::vector<Work>{{op, nullptr}}, op->device(), threadCount);
  program->operands = std::move(operands);
  return program;
}

}  // namespace ferrule::detail
