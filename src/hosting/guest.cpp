#include "hosting/guest.hpp"

#include <ferrule/status.hpp>

#include <vector>

#include "binding/bound_delegate.hpp"
#include "hosting/hosted_program.hpp"

namespace ferrule::detail {
namespace {

class GuestCall final : public HostCall {
 public:
  GuestCall(FerruleGuestCall& call, DLDevice guestsDevice) : call_(call) {
    device = guestsDevice;
    stream = call.stream;
    threads = call.threads;
  }

  Tensor output(size_t index, DataType type, const Shape& shape) override {
    void* data = nullptr;
    throwStatus(call_.output(&call_, index, shape.data(), static_cast<int32_t>(shape.size()), &data));
    return {data, type, shape, device};
  }

 private:
  FerruleGuestCall& call_;
};

std::vector<int32_t> typesOf(const Dataflow& flow, const std::vector<int32_t>& values) {
  std::vector<int32_t> types;
  types.reserve(values.size());
  for (const int32_t value : values) types.push_back(static_cast<int32_t>(flow.values[value].type));
  return types;
}

/// For each input, whether the host reads its data and the device does not.
std::vector<int32_t> inputsReadOnHost(const Program& program) {
  std::vector<int32_t> onHost(program.flow.inputs.size());
  for (const bool onDevice : {false, true}) {
    for (const Schedule::Instruction& instruction : program.schedule.instructions) {
      if (instruction.kind != Schedule::Instruction::Kind::kInput) continue;
      const Schedule::Register& place = program.schedule.registers[instruction.outputs[0]];
      if (!place.isShapeOnly && place.onDevice == onDevice) onHost[instruction.index] = onDevice ? 0 : 1;
    }
  }
  return onHost;
}

class Guest : public FerruleGuest {
 public:
  Guest(std::string type, std::unique_ptr<const Program> program, DLDevice where)
      : FerruleGuest{.run = runGuest, .device = where},
        type_(std::move(type)),
        inputTypes_(typesOf(program->flow, program->flow.inputs)),
        outputTypes_(typesOf(program->flow, program->flow.outputs)),
        inputsOnHost_(inputsReadOnHost(*program)),
        program_(std::move(program)) {
    opType = type_.c_str();
    inputTypes = inputTypes_.data();
    inputCount = inputTypes_.size();
    outputTypes = outputTypes_.data();
    outputCount = outputTypes_.size();
    inputsOnHost = inputsOnHost_.data();
  }

 private:
  static FerruleStatus runGuest(const FerruleGuest* self, FerruleGuestCall* arguments) {
    return catchStatus([&] {
      try {
        GuestCall call(*arguments, self->device);
        static_cast<const Guest*>(self)->program_.run(std::span(arguments->inputs, self->inputCount), call);
      } catch (...) {
        BoundDelegate::keepGuestsFailure(std::current_exception());
        throw;
      }
    });
  }

  std::string type_;
  std::vector<int32_t> inputTypes_;
  std::vector<int32_t> outputTypes_;
  std::vector<int32_t> inputsOnHost_;
  HostedProgram program_;
};

}  // namespace

std::shared_ptr<const FerruleGuest> makeGuest(std::string type, std::unique_ptr<const Program> program,
                                              DLDevice device) {
  return std::make_shared<Guest>(std::move(type), std::move(program), device);
}

}  // namespace ferrule::detail
