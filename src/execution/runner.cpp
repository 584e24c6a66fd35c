#include "execution/runner.hpp"

#include <ferrule/interrupt.hpp>
#include <ferrule/log.hpp>
#include <ferrule/status.hpp>
#include <ferrule/transport.hpp>

#include <utility>

#include "binding/bound_delegate.hpp"
#include "core/fail.hpp"
#include "transport/layout.hpp"
#include "transport/transfer.hpp"

namespace ferrule::detail {
namespace {

using Kind = Schedule::Instruction::Kind;

bool isOnSide(const Tensor& tensor, bool onDevice, const Program& program) {
  return onDevice ? isOn(tensor, *program.device) : tensor.onHost();
}

}  // namespace

Runner::Runner(const Program& program)
    : program_(program),
      transfers_(*program.device),
      registers_(program.schedule.registers.size()),
      slots_(program.schedule.slots.size()),
      results_(program.flow.outputs.size()) {
  for (const auto& [index, constant] : program.constants) registers_[index].tensor = &constant;
  for (const Instruction& instruction : program.schedule.instructions) {
    operands_.resize(std::max(operands_.size(), instruction.inputs.size() + instruction.outputs.size()));
    if (instruction.kind == Kind::kRegion) regions_.emplace_back(program, instruction.index);
    if (instruction.kind == Kind::kDelegate) delegateResults_[instruction.index].resize(instruction.outputs.size());
  }
}

Runner::~Runner() {
  if (const FerruleStatus status = catchStatus([&] { synchronize(); })) log(LogLevel::kError, status);
}

void Runner::run(std::span<const Tensor> inputs, std::span<const Tensor> buffers, std::span<Tensor> results,
                 void* stream, std::span<const TensorSpec> specs) {
  CallerDestination destination(program_, inputs, buffers, results_, specs);
  try {
    run(inputs, destination, program_.threads, stream, buffers);
  } catch (...) {
    std::ranges::fill(results_, Tensor());
    throw;
  }
  std::ranges::move(results_, results.begin());
}

void Runner::run(std::span<const Tensor> inputs, Destination& destination, const FerruleThreads& threads, void* stream,
                 std::span<const Tensor> buffers) {
  const auto lock = lockIfExclusive(*program_.device);
  transfers_.begin(stream);
  try {
    for (const Tensor& input : inputs) transfers_.await(input, false);
    for (const Tensor& buffer : buffers) transfers_.await(buffer, true);
    if (Profiler* profiler = Profiler::current()) {
      executeProfiled(*profiler, inputs, destination, threads);
    } else {
      execute(inputs, destination, threads);
    }
    if (stream == nullptr || transfers_.usesHostMemory() || borrowsFromDevice_) synchronize();
    transfers_.leavePending(inputs, results_);
  } catch (...) {
    abandonRun();
    throw;
  }
  finishRun();
}

void Runner::execute(std::span<const Tensor> inputs, Destination& destination, const FerruleThreads& threads) {
  transport::Stream* stream = transfers_.stream();
  if (stream != nullptr) stream->beginBatch();
  for (const Instruction& instruction : program_.schedule.instructions)
    perform(instruction, inputs, destination, threads);
  for (size_t output = 0; output < results_.size(); ++output) deliver(output, destination);
  if (stream != nullptr) stream->endBatch();
}

void Runner::perform(const Instruction& instruction, std::span<const Tensor> inputs, Destination& destination,
                     const FerruleThreads& threads) {
  if (instruction.kind == Kind::kDelegate) return runDelegate(instruction, destination);
  if (instruction.kind != Kind::kRegion) return bring(instruction, inputs);
  Region& region = regions_[instruction.index];
  do {
    prepareRegion(instruction, destination, threads);
    for (const size_t node : region.runningNodes()) {
      Interrupter::check();
      region.run(node, transfers_, threads);
    }
  } while (region.makeRoom());
}

void Runner::bring(const Instruction& instruction, std::span<const Tensor> inputs) {
  const Tensor& source = instruction.kind == Kind::kInput ? inputs[instruction.index] : read(instruction.inputs[0]);
  const int32_t target = instruction.outputs[0];
  const Schedule::Register& wanted = program_.schedule.registers[target];
  const bool isThere = isOnSide(source, wanted.onDevice, program_);
  if (wanted.isShapeOnly || (isThere && isReadableInPlace(source, wanted.stridedAxes))) {
    registers_[target].tensor = &source;
  } else if (isThere || !viewAs(target, source)) {
    transfers_.copy(allocate(target, source.shape()), source);
  }
}

bool Runner::viewAs(int32_t index, const Tensor& source) {
  const Schedule::Register& wanted = program_.schedule.registers[index];
  const int32_t stridedAxes = wanted.stridedAxes;
  Tensor view = source.isDense(stridedAxes) ? transfers_.view(source, wanted.onDevice) : Tensor();
  if (!view || !isReadableInPlace(view, stridedAxes)) return false;
  Register& target = registers_[index];
  borrowers_.push_back(index);
  target.isView = true;
  target.own = std::move(view);
  target.tensor = &target.own;
  return true;
}

/// An engine's output is computed straight into its destination where this side can write there.
const Tensor& Runner::placeOutput(int32_t index, const Shape& shape, bool isDataDependent, Destination& destination) {
  const Schedule::Register& planned = program_.schedule.registers[index];
  Register& target = registers_[index];
  target.isDelivered = false;
  target.placed = nullptr;
  if (planned.output < 0 || isDataDependent) return allocate(index, shape);
  const Tensor& placed = destination.place(planned.output, program_.flow.values[planned.value].type, shape);
  target.placed = target.tensor = &placed;
  const bool isThere = isOnSide(placed, planned.onDevice, program_);
  target.isDelivered = isThere ? isReadableInPlace(placed) : viewAs(index, placed);
  if (!planned.onDevice) transfers_.beforeHostWork();
  return target.isDelivered ? *target.tensor : allocate(index, shape);
}

Region& Runner::prepareRegion(const Instruction& instruction, Destination& destination, const FerruleThreads& threads) {
  Region& region = regions_[instruction.index];
  const bool onDevice = region.graph().onDevice;
  const std::span inputs = std::span(operands_).first(instruction.inputs.size());
  const std::span outputs = std::span(operands_).subspan(inputs.size(), instruction.outputs.size());
  for (size_t i = 0; i < inputs.size(); ++i) {
    inputs[i] = &read(instruction.inputs[i]);
    // A host value that is neither a constant nor the caller's may still be on its way from the device.
    if (inputs[i]->onHost() && inputs[i] == &registers_[instruction.inputs[i]].own) transfers_.beforeHostWork();
  }
  if (!onDevice) transfers_.beforeHostStep();

  region.setInputs(inputs, threads.count);
  for (size_t i = 0; i < outputs.size(); ++i) {
    const bool isDataDependent = region.isDataDependent(i);
    outputs[i] = &placeOutput(instruction.outputs[i], region.outputShape(i), isDataDependent, destination);
    Register& target = registers_[instruction.outputs[i]];
    target.sizer = isDataDependent ? &region : nullptr;
    target.sizersOutput = i;
  }
  auto& arena = arenas_[onDevice ? 1 : 0];
  transfers_.reserve(arena, onDevice, region.arenaBytes());
  region.setMemory(inputs, outputs, arena);
  region.copyEarlyOutputs(outputs, transfers_);
  return region;
}

void Runner::readSize(Register& target) {
  const Region& region = *std::exchange(target.sizer, nullptr);
  if (region.graph().onDevice) synchronize();
  target.own = target.own.front(region.reportedShape(target.sizersOutput));
}

void Runner::runDelegate(const Instruction& step, Destination& destination) {
  Interrupter::check();
  views_.clear();
  for (const int32_t input : step.inputs) views_.push_back(read(input).dlpack());
  transfers_.beforeHostStep();
  const bool onDevice = program_.flow.steps[step.index].onDevice;
  std::vector<FerruleResult>& results = delegateResults_[step.index];
  for (size_t i = 0; i < results.size(); ++i) {
    const Schedule::Register& planned = program_.schedule.registers[step.outputs[i]];
    Register& target = registers_[step.outputs[i]];
    const bool isOnThisSide = planned.output >= 0 && destination.wantsDevice(planned.output) == onDevice;
    const Shape* shape = isOnThisSide ? destination.fixedShape(planned.output) : nullptr;
    results[i] = {};
    borrowers_.push_back(step.outputs[i]);
    target.lent = &results[i];
    target.placed = nullptr;
    target.isDelivered = shape != nullptr && byteSizeOf(DataType::kUInt8, *shape) != 0;
    if (!target.isDelivered) continue;
    target.tensor = &destination.place(planned.output, program_.flow.values[planned.value].type, *shape);
    results[i].data = target.tensor->data();
    results[i].type = static_cast<int32_t>(target.tensor->type());
    results[i].rank = static_cast<int32_t>(shape->size());
    std::ranges::copy(*shape, results[i].shape);
  }
  if (onDevice) handOverDevice();
  program_.work[step.index].delegate->run(views_.data(), results.data());
  for (size_t i = 0; i < results.size(); ++i) {
    Register& target = registers_[step.outputs[i]];
    if (target.isDelivered) continue;
    const Dataflow::Value& value = program_.flow.values[program_.schedule.registers[step.outputs[i]].value];
    if (fromOnnx(results[i].type) != value.type) {
      fail(ErrorCode::kPlugin, "the delegate made {:?} {}, not {}", value.name, nameOf(fromOnnx(results[i].type)),
           nameOf(value.type));
    }
    target.own = Tensor(results[i].data, value.type, Shape({results[i].shape, static_cast<size_t>(results[i].rank)}),
                        onDevice ? program_.device->info().device : kHost);
    target.tensor = &target.own;
    target.lender = program_.work[step.index].delegate.get();
  }
}

void Runner::handOverDevice() {
  if (transfers_.stream()->isCapturing())
    fail(ErrorCode::kInvalidArgument, "a stream that is being captured cannot run an engine with a delegated part");
  transfers_.beforeDeviceWork();
  synchronize();
  borrowsFromDevice_ = true;
}

void Runner::deliver(size_t output, Destination& destination) {
  const int32_t index = program_.schedule.outputs[output];
  const Register& source = registers_[index];
  const bool isFirstUse = std::cmp_equal(program_.schedule.registers[index].output, output);
  if (isFirstUse && source.isDelivered) return;
  const Tensor& tensor = read(index);
  if (Tensor* adopter =
          isFirstUse && source.lent != nullptr && tensor.onHost() ? destination.adopter(output) : nullptr) {
    *adopter = Tensor(tensor.data(), tensor.type(), tensor.shape(), kHost, source.lender->adopt(*source.lent));
  } else {
    const bool isPlaced = isFirstUse && source.placed != nullptr;
    transfers_.copy(isPlaced ? *source.placed : destination.place(output, tensor.type(), tensor.shape()), tensor);
  }
}

void Runner::finishRun() noexcept {
  for (const int32_t index : borrowers_) {
    Register& borrower = registers_[index];
    if (std::exchange(borrower.isView, false)) borrower.own = {};
  }
  for (const int32_t index : borrowers_) {
    const FerruleResult* result = std::exchange(registers_[index].lent, nullptr);
    if (result != nullptr && result->release != nullptr) result->release(result->owner);
  }
  borrowers_.clear();
  transfers_.endViews();
}

void Runner::abandonRun() noexcept {
  // The device may still use the caller's memory. Whatever else went wrong follows from the error being thrown.
  if (transport::Stream* stream = transfers_.stream()) catchStatus([&] { stream->endBatch(); });
  catchStatus([&] { synchronize(); });
  for (Register& each : registers_) each.sizer = nullptr;
  finishRun();
}

const Tensor& Runner::allocate(int32_t index, const Shape& shape) {
  const Schedule::Register& planned = program_.schedule.registers[index];
  Register& target = registers_[index];
  auto& slot = slots_[planned.slot];
  if (!slot || target.own.memory() != slot.get() || target.own.shape() != shape) {
    const DataType type = program_.flow.values[planned.value].type;
    transfers_.reserve(slot, planned.onDevice, byteSizeOf(type, shape));
    target.own = Tensor(slot, type, shape);
  }
  return *(target.tensor = &target.own);
}

size_t Runner::memoryBytes() const {
  size_t bytes = transfers_.stagingBytes();
  for (const auto& memory : slots_) bytes += memory ? memory->size : 0;
  for (const auto& memory : arenas_) bytes += memory ? memory->size : 0;
  return bytes;
}

}  // namespace ferrule::detail
