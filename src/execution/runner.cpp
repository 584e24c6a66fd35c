#include "execution/runner.hpp"

#include <ferrule/interrupt.hpp>
#include <ferrule/log.hpp>
#include <ferrule/status.hpp>
#include <ferrule/transport.hpp>

#include <utility>

#include "core/fail.hpp"
#include "binding/bound_delegate.hpp"
#include "transport/layout.hpp"
#include "transport/transfer.hpp"

namespace ferrule::detail {
namespace {

using Kind = Schedule::Instruction::Kind;

const Tensor kAbsent;

bool isOnSide(const Tensor& tensor, bool onDevice, const Program& program) {
  return onDevice ? isOn(tensor, *program.device) : tensor.onHost();
}

}  // namespace

Runner::Runner(const Program& program)
    : program_(program),
      transfers_(*program.device, [this] { synchronize(); }),
      registers_(program.schedule.registers.size()),
      slots_(program.schedule.slots.size()),
      delegateResults_(program.work.size()),
      results_(program.graph.outputs.size()),
      isUnread_(program.work.size()) {
  for (const auto& [index, constant] : program.constants) registers_[index].tensor = &constant;
  for (size_t i = 0; i < program.work.size(); ++i) {
    const auto& op = program.work[i].op;
    nodes_.push_back(op ? std::make_unique<NodeState>(op, program.limitsOf(*op)) : nullptr);
    const Graph::Step& step = program.graph.steps[i];
    operands_.resize(std::max(operands_.size(), step.inputs.size() + step.outputs.size()));
    if (!op) delegateResults_[i].resize(step.outputs.size());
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
  if (instruction.kind != Kind::kStep) return bring(instruction, inputs);
  Interrupter::check();
  nodes_[instruction.index] ? runOperator(instruction, destination, threads) : runDelegate(instruction, destination);
}

void Runner::bring(const Instruction& instruction, std::span<const Tensor> inputs) {
  const Tensor& source = instruction.kind == Kind::kInput ? inputs[instruction.index] : read(instruction.inputs[0]);
  const int32_t target = instruction.outputs[0];
  const Schedule::Register& wanted = program_.schedule.registers[target];
  const bool isThere = isOnSide(source, wanted.onDevice, program_);
  if (isThere && isReadableInPlace(source, wanted.stridedAxes)) {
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
  const Tensor& placed = destination.place(planned.output, program_.graph.values[planned.value].type, shape);
  target.placed = target.tensor = &placed;
  const bool isThere = isOnSide(placed, planned.onDevice, program_);
  target.isDelivered = isThere ? isReadableInPlace(placed) : viewAs(index, placed);
  if (!planned.onDevice) transfers_.beforeHostWork();
  return target.isDelivered ? *target.tensor : allocate(index, shape);
}

void Runner::runOperator(const Instruction& step, Destination& destination, const FerruleThreads& threads) {
  NodeState& node = *nodes_[step.index];
  const bool onDevice = program_.graph.steps[step.index].onDevice;
  const Tensor** operand = operands_.data();
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    const Tensor& input = step.inputs[i] < 0 ? kAbsent : read(step.inputs[i]);
    // A scalar that is neither a constant nor the caller's may still be on its way from the device.
    if (input.onHost() && step.inputs[i] >= 0 && &input == &registers_[step.inputs[i]].own) transfers_.beforeHostWork();
    *operand++ = &input;
  }
  if (!onDevice) transfers_.beforeHostStep();

  const auto inNode = [&](const auto& body) {
    try {
      body();
    } catch (...) {
      rethrowWith(ErrorCode::kPlugin, node.op().label());
    }
  };
  inNode([&] { node.setInputs({operands_.data(), operand}, threads.count); });
  const Plan& plan = node.op().plan();
  for (size_t i = 0; i < step.outputs.size(); ++i) {
    const Tensor& output = placeOutput(step.outputs[i], node.outputShape(i), node.isDataDependent(i), destination);
    *operand++ = &output;
    if (plan.outputs[i].alias < 0) continue;
    const Tensor& initial = *operands_[plan.outputs[i].alias];
    if (initial.count() != output.count()) {
      fail(ErrorCode::kPlugin, "{}: an output has another size than the input that it aliases", node.op().label());
    }
    if (initial.data() != output.data()) transfers_.copy(output, initial);
  }
  auto& workspace = workspaces_[onDevice ? 1 : 0];
  transfers_.reserve(workspace, onDevice, node.workspaceBytes());
  if (onDevice) transfers_.beforeDeviceWork();
  if (onDevice && node.hasReport() && !isUnread_[step.index]) {
    unread_.push_back(&step);
    isUnread_[step.index] = true;
  }
  inNode([&] {
    node.run({operand - step.outputs.size(), operand}, workspace->handle, onDevice ? transfers_.stream() : nullptr,
             threads);
  });
  for (size_t i = 0; i < step.outputs.size(); ++i) registers_[step.outputs[i]].awaitsSize = node.isDataDependent(i);
  if (!onDevice && node.hasReport()) readReport(step);
}

void Runner::readReport(const Instruction& step) {
  NodeState& node = *nodes_[step.index];
  try {
    node.raiseFault();
    for (size_t i = 0; i < step.outputs.size(); ++i) {
      Register& target = registers_[step.outputs[i]];
      if (!std::exchange(target.awaitsSize, false)) continue;
      target.own = target.own.front(node.reportedShape(i));
    }
  } catch (...) {
    rethrowWith(ErrorCode::kPlugin, node.op().label());
  }
}

void Runner::runDelegate(const Instruction& step, Destination& destination) {
  views_.clear();
  for (const int32_t input : step.inputs) views_.push_back(read(input).dlpack());
  transfers_.beforeHostStep();
  const bool onDevice = program_.graph.steps[step.index].onDevice;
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
    target.tensor = &destination.place(planned.output, program_.graph.values[planned.value].type, *shape);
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
    const Graph::Value& value = program_.graph.values[program_.schedule.registers[step.outputs[i]].value];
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

void Runner::synchronize() {
  if (!transfers_.isBusy()) return;
  const auto lock = lockIfExclusive(*program_.device);
  if (!transfers_.isInRun()) transfers_.begin(nullptr);

  // Every report is read, so that no fault is left for a later run; the earliest failure is the one to tell.
  std::exception_ptr failure;
  const auto attempt = [&](const auto& body) {
    try {
      body();
    } catch (...) {
      if (!failure) failure = std::current_exception();
    }
  };
  for (const Instruction* step : unread_) attempt([&] { nodes_[step->index]->fetchReport(*transfers_.stream()); });
  attempt([&] { transfers_.drain(); });
  for (const Instruction* step : unread_) {
    isUnread_[step->index] = false;
    attempt([&] { readReport(*step); });
  }
  unread_.clear();
  if (failure) std::rethrow_exception(failure);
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
  for (Register& each : registers_) each.awaitsSize = false;
  finishRun();
}

const Tensor& Runner::allocate(int32_t index, const Shape& shape) {
  const Schedule::Register& planned = program_.schedule.registers[index];
  Register& target = registers_[index];
  auto& slot = slots_[planned.slot];
  target.awaitsSize = false;
  if (!slot || target.own.memory() != slot.get() || target.own.shape() != shape) {
    const DataType type = program_.graph.values[planned.value].type;
    transfers_.reserve(slot, planned.onDevice, byteSizeOf(type, shape));
    target.own = Tensor(slot, type, shape);
  }
  return *(target.tensor = &target.own);
}

size_t Runner::memoryBytes() const {
  size_t bytes = transfers_.stagingBytes();
  for (const auto& memory : slots_) bytes += memory ? memory->size : 0;
  for (const auto& memory : workspaces_) bytes += memory ? memory->size : 0;
  return bytes;
}

}  // namespace ferrule::detail
