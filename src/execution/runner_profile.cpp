/// A run that tells a profiler of each step.
#include <fmt/format.h>

#include "execution/runner.hpp"

namespace ferrule::detail {

void Runner::executeProfiled(Profiler& profiler, std::span<const Tensor> inputs, Destination& destination,
                             const FerruleThreads& threads) {
  const auto timed = [&](const auto& body) {
    const uint64_t copied = bytesCopied();
    Profiler::Step step{.kind = Profiler::Kind::kTransfer, .start = Profiler::Clock::now()};
    body();
    synchronize();
    step.end = Profiler::Clock::now();
    step.bytes = bytesCopied() - copied;
    return step;
  };
  const auto uriOf = [&](bool onDevice) { return onDevice ? program_.device->info().uri : "cpu://"; };
  const auto recordTransfer = [&](Profiler::Step step, int32_t index, bool toDevice) {
    step.name = program_.graph.values[program_.schedule.registers[index].value].name;
    step.device = uriOf(toDevice);
    profiler.record(std::move(step));
  };

  synchronize();
  size_t parts = 0;
  for (const Instruction& instruction : program_.schedule.instructions) {
    Profiler::Step step = timed([&] { perform(instruction, inputs, destination, threads); });
    if (instruction.kind != Instruction::Kind::kStep) {
      const int32_t index = instruction.outputs[0];
      const bool hasMoved = registers_[index].tensor == &registers_[index].own;
      if (hasMoved) recordTransfer(std::move(step), index, program_.schedule.registers[index].onDevice);
      continue;
    }
    const NodeState* node = nodes_[instruction.index].get();
    step.kind = node != nullptr ? Profiler::Kind::kOperator : Profiler::Kind::kDelegate;
    step.name = node != nullptr ? node->op().label() : fmt::format("part {}", ++parts);
    step.device = uriOf(program_.graph.steps[instruction.index].onDevice);
    if (node != nullptr) step.tactic = node->op().tactic().name;
    profiler.record(std::move(step));
  }
  for (size_t output = 0; output < results_.size(); ++output) {
    Profiler::Step step = timed([&] { deliver(output, destination); });
    if (step.bytes != 0)
      recordTransfer(std::move(step), program_.schedule.outputs[output], destination.wantsDevice(output));
  }
}

}  // namespace ferrule::detail
