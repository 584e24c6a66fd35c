#include "engine/runner.hpp"

#include <ferrule/log.hpp>
#include <ferrule/status.hpp>
#include <ferrule/transport.hpp>

#include <utility>

#include "core/fail.hpp"
#include "engine/bound_delegate.hpp"
#include "transport/transfer.hpp"

namespace ferrule::detail {
namespace {

using Kind = Schedule::Instruction::Kind;

const Tensor kAbsent;

}  // namespace

Runner::Runner(const Program& program)
    : program_(program),
      registers_(program.schedule.registers.size()),
      slots_(program.schedule.slots.size()),
      delegateResults_(program.work.size()),
      results_(program.graph.outputs.size()),
      isUnread_(program.work.size()) {
  for (size_t i = 0; i < registers_.size(); ++i) registers_[i].tensor = &program.constants[i];
  for (size_t i = 0; i < program.work.size(); ++i) {
    const auto& op = program.work[i].op;
    nodes_.push_back(op ? std::make_unique<NodeState>(op) : nullptr);
    if (!op) delegateResults_[i].resize(program.graph.steps[i].outputs.size());
  }
}

Runner::~Runner() {
  if (const FerruleStatus status = catchStatus([&] { synchronize(); })) log(LogLevel::kError, status);
}

void Runner::run(std::span<const Tensor> inputs, std::span<const Tensor> buffers, std::span<Tensor> results,
                 void* stream, std::span<const TensorSpec> specs) {
  CallerDestination destination(program_, inputs, buffers, results_, specs);
  try {
    run(inputs, destination, program_.threads, stream);
  } catch (...) {
    std::ranges::fill(results_, Tensor());
    throw;
  }
  std::ranges::move(results_, results.begin());
}

void Runner::run(std::span<const Tensor> inputs, Destination& destination, const FerruleThreads& threads,
                 void* stream) {
  useStream(stream);
  try {
    execute(inputs, destination, threads);
    if (stream == nullptr || hostMemoryIsBusy_) synchronize();
  } catch (...) {
    abandonRun();
    throw;
  }
  finishRun();
}

void Runner::useStream(void* native) {
  if (!program_.usesDevice()) {
    if (native != nullptr) fail(ErrorCode::kInvalidArgument, "a stream was given, but this runs on the CPU");
    return;
  }
  auto& wanted = native != nullptr ? callerStream_ : ownStream_;
  const bool isReady = wanted && (native == nullptr || wanted->native() == native);
  // The earlier stream's work still uses this runner's buffers.
  if (!isReady || wanted.get() != stream_) synchronize();
  if (!isReady) wanted = program_.device->createStream(native);
  stream_ = wanted.get();
}

void Runner::execute(std::span<const Tensor> inputs, Destination& destination, const FerruleThreads& threads) {
  for (const Instruction& instruction : program_.schedule.instructions) {
    if (instruction.kind == Kind::kStep) {
      nodes_[instruction.index] ? runOperator(instruction, destination, threads)
                                : runDelegate(instruction, destination);
      continue;
    }
    const Tensor& source = instruction.kind == Kind::kInput ? inputs[instruction.index] : read(instruction.inputs[0]);
    const int32_t target = instruction.outputs[0];
    const Schedule::Register& wanted = program_.schedule.registers[target];
    if (source.onHost() != wanted.onDevice && isReadableInPlace(source, wanted.stridedAxes)) {
      registers_[target].tensor = &source;
    } else {
      copy(allocate(target, source.shape()), source);
    }
  }
  for (size_t output = 0; output < results_.size(); ++output) deliver(output, destination);
}

void Runner::runOperator(const Instruction& step, Destination& destination, const FerruleThreads& threads) {
  NodeState& node = *nodes_[step.index];
  const bool onDevice = program_.graph.steps[step.index].onDevice;
  operands_.clear();
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    const Tensor& input = step.inputs[i] < 0 ? kAbsent : read(step.inputs[i]);
    // A scalar that is neither a constant nor the caller's may still be on its way from the device.
    if (input.onHost() && step.inputs[i] >= 0 && &input == &registers_[step.inputs[i]].own) beforeHostWork();
    operands_.push_back(&input);
  }
  if (!onDevice) beforeHostWork();

  const auto inNode = [&](const auto& body) {
    try {
      body();
    } catch (...) {
      rethrowWith(ErrorCode::kPlugin, node.op().label());
    }
  };
  inNode([&] { node.setInputs(operands_, threads.count); });
  const Plan& plan = node.op().plan();
  for (size_t i = 0; i < step.outputs.size(); ++i) {
    Register& target = registers_[step.outputs[i]];
    const int32_t output = program_.schedule.registers[step.outputs[i]].output;
    target.isDelivered = output >= 0 && !node.isDataDependent(i) && destination.wantsDevice(output) == onDevice;
    target.tensor = target.isDelivered ? &destination.place(output, fromOnnx(plan.outputs[i].type), node.outputShape(i))
                                       : &allocate(step.outputs[i], node.outputShape(i));
    operands_.push_back(target.tensor);
    if (plan.outputs[i].alias < 0) continue;
    const Tensor& initial = *operands_[plan.outputs[i].alias];
    if (initial.count() != target.tensor->count()) {
      fail(ErrorCode::kPlugin, "{}: an output has another size than the input that it aliases", node.op().label());
    }
    if (initial.data() != target.tensor->data()) copy(*target.tensor, initial);
  }
  void* workspace = reserve(workspaces_[onDevice ? 1 : 0], onDevice, node.workspaceBytes());
  deviceIsBusy_ |= onDevice;
  if (onDevice && node.hasReport() && !isUnread_[step.index]) {
    unread_.push_back(&step);
    isUnread_[step.index] = true;
  }
  inNode([&] {
    node.run(std::span(operands_).subspan(step.inputs.size()), workspace, onDevice ? stream_ : nullptr, threads);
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
      target.own = Tensor(target.own.data(), target.own.type(), node.reportedShape(i), target.own.device());
    }
  } catch (...) {
    rethrowWith(ErrorCode::kPlugin, node.op().label());
  }
}

void Runner::runDelegate(const Instruction& step, Destination& destination) {
  views_.clear();
  for (const int32_t input : step.inputs) views_.push_back(read(input).dlpack());
  beforeHostWork();
  std::vector<FerruleResult>& results = delegateResults_[step.index];
  for (size_t i = 0; i < results.size(); ++i) {
    const Schedule::Register& planned = program_.schedule.registers[step.outputs[i]];
    Register& target = registers_[step.outputs[i]];
    const Shape* shape = planned.output >= 0 ? destination.fixedShape(planned.output) : nullptr;
    results[i] = {};
    borrowers_.push_back(step.outputs[i]);
    target.lent = &results[i];
    target.isDelivered = shape != nullptr && byteSizeOf(DataType::kUInt8, *shape) != 0;
    if (!target.isDelivered) continue;
    target.tensor = &destination.place(planned.output, program_.graph.values[planned.value].type, *shape);
    results[i].data = target.tensor->data();
    results[i].type = static_cast<int32_t>(target.tensor->type());
    results[i].rank = static_cast<int32_t>(shape->size());
    std::ranges::copy(*shape, results[i].shape);
  }
  program_.work[step.index].delegate->run(views_.data(), results.data());
  for (size_t i = 0; i < results.size(); ++i) {
    Register& target = registers_[step.outputs[i]];
    if (target.isDelivered) continue;
    const Graph::Value& value = program_.graph.values[program_.schedule.registers[step.outputs[i]].value];
    if (fromOnnx(results[i].type) != value.type) {
      fail(ErrorCode::kPlugin, "the delegate made {:?} {}, not {}", value.name, nameOf(fromOnnx(results[i].type)),
           nameOf(value.type));
    }
    target.own = Tensor(results[i].data, value.type, Shape({results[i].shape, static_cast<size_t>(results[i].rank)}));
    target.tensor = &target.own;
    target.lender = program_.work[step.index].delegate.get();
  }
}

void Runner::deliver(size_t output, Destination& destination) {
  const int32_t index = program_.schedule.outputs[output];
  const Register& source = registers_[index];
  const bool isFirstUse = std::cmp_equal(program_.schedule.registers[index].output, output);
  if (isFirstUse && source.isDelivered) return;
  const Tensor& tensor = read(index);
  if (Tensor* adopter = isFirstUse && source.lent != nullptr ? destination.adopter(output) : nullptr) {
    *adopter = Tensor(tensor.data(), tensor.type(), tensor.shape(), kHost, source.lender->adopt(*source.lent));
  } else {
    copy(destination.place(output, tensor.type(), tensor.shape()), tensor);
  }
}

void Runner::synchronize() {
  if (!deviceIsBusy_) return;

  deviceIsBusy_ = hostMemoryIsBusy_ = false;
  // Every report is read, so that no fault is left for a later run; the earliest failure is the one to tell.
  std::exception_ptr failure;
  const auto attempt = [&](const auto& body) {
    try {
      body();
    } catch (...) {
      if (!failure) failure = std::current_exception();
    }
  };
  for (const Instruction* step : unread_) attempt([&] { nodes_[step->index]->fetchReport(*stream_); });
  attempt([&] { stream_->synchronize(); });
  for (const Instruction* step : unread_) {
    isUnread_[step->index] = false;
    attempt([&] { readReport(*step); });
  }
  unread_.clear();
  if (failure) std::rethrow_exception(failure);
}

void Runner::finishRun() noexcept {
  for (const int32_t index : borrowers_) {
    const FerruleResult* result = std::exchange(registers_[index].lent, nullptr);
    if (result->release != nullptr) result->release(result->owner);
  }
  borrowers_.clear();
}

void Runner::abandonRun() noexcept {
  // The device may still use the caller's memory. Whatever else went wrong follows from the error being thrown.
  catchStatus([&] { synchronize(); });
  for (Register& each : registers_) each.awaitsSize = false;
  finishRun();
}

const Tensor& Runner::read(int32_t index) {
  if (registers_[index].awaitsSize) synchronize();
  return *registers_[index].tensor;
}

const Tensor& Runner::allocate(int32_t index, const Shape& shape) {
  const Schedule::Register& planned = program_.schedule.registers[index];
  Register& target = registers_[index];
  Buffer& slot = slots_[planned.slot];
  target.awaitsSize = false;
  if (!target.own || target.own.shape() != shape || target.own.data() != slot.memory.get() ||
      target.own.byteSize() > slot.bytes) {
    const DataType type = program_.graph.values[planned.value].type;
    void* memory = reserve(slot, planned.onDevice, byteSizeOf(type, shape));
    target.own = Tensor(memory, type, shape, planned.onDevice ? program_.device->info().device : kHost);
  }
  return *(target.tensor = &target.own);
}

void* Runner::reserve(Buffer& buffer, bool onDevice, size_t bytes) {
  if (buffer.memory && bytes <= buffer.bytes) return buffer.memory.get();
  if (!onDevice) beforeHostWork();
  buffer = {};
  buffer = {(onDevice ? *program_.device : transport::hostDevice()).allocate(bytes), bytes};
  return buffer.memory.get();
}

void Runner::copy(const Tensor& to, const Tensor& from) {
  if (from.onHost() && (to.onHost() || !from.isDense())) {
    beforeHostWork();
    void* packed = to.onHost() ? to.data() : reserve(staging_, false, from.byteSize());
    packOnHost(packed, from);
    if (!to.onHost()) copy(to, Tensor(packed, from.type(), from.shape()));
    return;
  }
  deviceIsBusy_ = true;
  hostMemoryIsBusy_ |= to.onHost() || from.onHost();
  copyTensor(*stream_, to, from);
}

void Runner::beforeHostWork() {
  if (hostMemoryIsBusy_) synchronize();
}

size_t Runner::memoryBytes() const {
  size_t bytes = workspaces_[0].bytes + workspaces_[1].bytes + staging_.bytes;
  for (const Buffer& slot : slots_) bytes += slot.bytes;
  return bytes;
}

}  // namespace ferrule::detail
