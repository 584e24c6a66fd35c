#include "execution/shortcut.hpp"

#include <ferrule/transport.hpp>

#include <algorithm>

#include "transport/transfer.hpp"

namespace ferrule::detail {
namespace {

/// A call with more takes long enough for the runner's time not to count, so the memory is not held twice.
constexpr size_t kMostWorkspace = 64 << 10;

/// On a device nothing may be left to wait for or to read back, and its tensors must have addresses.
bool needsOnlyTheTactic(const Program& program, const BoundOperator& op, void* stream) {
  const Plan& plan = op.plan();
  const transport::TransportInfo& device = program.device->info();
  const auto isPlain = [](const format::PlanInputT& input) { return input.length < 0 && !input.shape_only; };
  return plan.sizes.empty() && std::ranges::all_of(plan.inputs, isPlain) &&
         std::ranges::all_of(plan.outputs, [](const format::PlanOutputT& output) { return output.alias < 0; }) &&
         (!program.usesDevice() ||
          (stream != nullptr && plan.faults.empty() && !usesHandles(device.device) && !device.hasExclusiveContext));
}

}  // namespace

void Shortcut::learn(const Program& program, std::span<const Tensor> inputs, std::span<const Tensor> outputs,
                     void* stream) {
  const auto& op = program.work[0].op;
  const auto& declared = op->plan().inputs;
  if (!needsOnlyTheTactic(program, *op, stream) || inputs.size() > declared.size()) return;
  const auto isScalar = [&](size_t i) { return i < inputs.size() && declared[i].scalar_type != 0; };
  const auto operandAt = [&](size_t i) -> const Tensor& {
    return i < inputs.size() ? inputs[i] : outputs[i - inputs.size()];
  };
  const size_t count = inputs.size() + outputs.size();
  for (size_t i = 0; i < count; ++i) {
    const Tensor& given = operandAt(i);
    const bool isThere = isScalar(i) || !program.usesDevice()
                             ? given.onHost()
                             : isOn(given, *program.device) && given.memory() == nullptr;
    if (given ? !isThere || !given.isDense() : i >= inputs.size()) return;
  }
  const Turn turn(isTaken_);
  if (!turn) return;

  inputCount_ = SIZE_MAX;
  if (program_ != &program) {
    program_ = nullptr;
    stream_ = nullptr;
    workspace_ = nullptr;
    node_ = &region_.emplace(program, 0).node(0);
    program_ = &program;
  }
  given_.clear();
  for (const Tensor& input : inputs) {
    if (input) given_.push_back(&input);
  }
  region_->setInputs(given_, program.threads.count);
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (outputs[i].shape() != region_->outputShape(i)) return;
  }
  const size_t workspaceBytes = region_->arenaBytes();
  if (workspaceBytes > (program.usesDevice() ? 0 : kMostWorkspace)) return;
  if (!workspace_ || workspace_->size < workspaceBytes) workspace_ = program.device->allocate(workspaceBytes);
  if (stream != nullptr && (!stream_ || stream != native_)) stream_ = program.device->createStream(stream);
  native_ = stream;
  node_->setWorkspace(workspace_->handle);
  node_->setQueue(stream_.get(), program.threads);

  operands_.resize(count);
  isPlaced_ = hasScalars_ = false;
  for (size_t i = 0; i < count; ++i) {
    const Tensor& given = operandAt(i);
    Operand& operand = operands_[i];
    operand.device = given.device();
    operand.type = given.type();
    operand.dlpackType = toDLPack(given.type());
    operand.rank = given.shape().size();
    for (size_t axis = 0; axis < std::max<size_t>(operand.rank, 1); ++axis)
      operand.axes[axis] = {given.shape()[axis], given.strides()[axis]};
    operand.bytes = given.byteSize();
    operand.misalignment = sizeOf(given.type()) - 1;
    operand.view = !given || isScalar(i)
                       ? nullptr
                       : &region_->operandsOf(0)[i < inputs.size() ? i : i - inputs.size() + declared.size()];
    if (!given || !isScalar(i)) continue;
    hasScalars_ = true;
    std::memcpy(&operand.scalar, given.data(), operand.bytes);
  }
  isPlainCall_ = node_->isPlain();
  outputCount_ = outputs.size();
  inputCount_ = inputs.size();
}

void Shortcut::call() {
  program_->device->requireUsable();
  node_->call();
  if (node_->hasReport()) node_->raiseFault();
}

}  // namespace ferrule::detail
