#include "binding/program.hpp"

#include <ferrule/transport.hpp>

#include "transport/transfer.hpp"

namespace ferrule::detail {

Program::Program(Dataflow steps, std::vector<Work> stepWork, transport::Device& target, int threadCount)
    : device(target.shared_from_this()),
      flow(std::move(steps)),
      work(std::move(stepWork)),
      threads(transport::hostDevice().threads(threadCount)) {
  const bool hasHandles = usesHandles(target.info().device);
  if (hasHandles && flow.steps.size() > 1) sliceAlignment = target.allocate(1)->sliceAlignment;
  schedule = makeSchedule(flow, {target.info().hasUnifiedMemory, !hasHandles || sliceAlignment != 0});
  const Transfer transfer = target.info().hasUnifiedMemory ? Transfer::kCheapest : Transfer::kCopy;
  for (int32_t index = 0; index < std::ssize(schedule.registers); ++index) {
    const Schedule::Register& place = schedule.registers[index];
    if (flow.values[place.value].constant < 0) continue;
    const Tensor& constant = flow.constants[flow.values[place.value].constant];
    constants.emplace_back(index, place.onDevice ? transferTensor(constant, target, transfer) : constant);
  }
}

std::unique_ptr<Program> Program::single(const std::shared_ptr<const BoundOperator>& op,
                                         const std::vector<Tensor>& constants, int threadCount) {
  return std::make_unique<Program>(Dataflow::of(op->plan(), !op->device().isHost(), constants),
                                   std::vector<Work>{{op, nullptr}}, op->device(), threadCount);
}

}  // namespace ferrule::detail
