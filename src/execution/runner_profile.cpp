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
    step.name = program_.flow.values[program_.schedule.registers[index].value].name;
    step.device = uriOf(toDevice);
    profiler.record(std::move(step));
  };
  const auto runNodes = [&](Region& region) {
    for (const size_t node : region.runningNodes()) {
      Profiler::Step step = timed([&] { region.run(node, transfers_, threads); });
      step.kind = Profiler::Kind::kOperator;
      step.name = region.node(node).op().label();
      step.device = uriOf(region.graph().onDevice);
      step.tactic = region.node(node).op().tactic().name;
      profiler.record(std::move(step));
    }
  };

  synchronize();
  size_t parts = 0;
  for (const Instruction& instruction : program_.schedule.instructions) {
    if (instruction.kind == Instruction::Kind::kRegion) {
      do {
        runNodes(prepareRegion(instruction, destination, threads));
      } while (regions_[instruction.index].makeRoom());
      continue;
    }
    Profiler::Step step = timed([&] { perform(instruction, inputs, destination, threads); });
    if (instruction.kind == Instruction::Kind::kDelegate) {
      step.kind = Profiler::Kind::kDelegate;
      step.name = fmt::format("part {}", ++parts);
      step.device = uriOf(program_.flow.steps[instruction.index].onDevice);
      profiler.record(std::move(step));
    } else if (const int32_t index = instruction.outputs[0]; registers_[index].tensor == &registers_[index].own) {
      recordTransfer(std::move(step), index, program_.schedule.registers[index].onDevice);
    }
  }
  for (size_t output = 0; output < results_.size(); ++output) {
    Profiler::Step step = timed([&] { deliver(output, destination); });
    if (step.bytes != 0)
      recordTransfer(std::move(step), program_.schedule.outputs[output], destination.wantsDevice(output));
  }
}

}  // namespace ferrule::detail
