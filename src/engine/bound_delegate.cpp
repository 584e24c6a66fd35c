#include "engine/bound_delegate.hpp"

#include <ferrule/status.hpp>

#include <utility>

#include "core/fail.hpp"

namespace ferrule::detail {

namespace {

/// A guest's error reaches its delegate's caller as text. This keeps its code and its own words.
thread_local std::exception_ptr guestFailure;

}  // namespace

/// One call of a guest at a time, with its outputs in the other runtime's memory.
struct Guest::Caller final : Destination {
  explicit Caller(const Program& program)
      : runner(program), inputs(program.graph.inputs.size()), outputs(program.graph.outputs.size()) {}

  void run(FerruleGuestCall& current) {
    call = &current;
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = Tensor(current.inputs[i]);
    try {
      runner.run(inputs, *this, current.threads);
    } catch (...) {
      guestFailure = std::current_exception();
      throw;
    }
  }

  const Tensor& place(size_t output, DataType type, const Shape& shape) override {
    void* data = nullptr;
    throwStatus(call->output(call, output, shape.data(), static_cast<int32_t>(shape.size()), &data));
    return outputs[output] = Tensor(data, type, shape);
  }

  Runner runner;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  FerruleGuestCall* call = nullptr;
};

Guest::Guest(std::string type, std::unique_ptr<Program> program)
    : FerruleGuest{}, type_(std::move(type)), program_(std::move(program)), callers_(std::make_shared<Pool<Caller>>()) {
  const Graph& graph = program_->graph;
  for (const int32_t value : graph.inputs) inputTypes_.push_back(static_cast<int32_t>(graph.values[value].type));
  for (const int32_t value : graph.outputs) outputTypes_.push_back(static_cast<int32_t>(graph.values[value].type));
  const auto call = [](const FerruleGuest* self, FerruleGuestCall* arguments) {
    const auto& guest = *static_cast<const Guest*>(self);
    return catchStatus([&] { guest.callers_->borrow(*guest.program_)->run(*arguments); });
  };
  static_cast<FerruleGuest&>(*this) = {type_.c_str(),       inputTypes_.data(),  inputTypes_.size(),
                                       outputTypes_.data(), outputTypes_.size(), call};
}

BoundDelegate::BoundDelegate(CreatorHandle creator, FerrulePart part, std::vector<std::unique_ptr<Guest>> guests,
                             std::shared_ptr<void> weights)
    : creator_(std::move(creator)),
      host_(creator_->code.get()),
      guests_(std::move(guests)),
      weights_(std::move(weights)) {
  std::vector<const FerruleGuest*> views;
  views.reserve(guests_.size());
  for (const auto& guest : guests_) views.push_back(guest.get());
  part.guests = views.data();
  part.guestCount = views.size();
  if (const FerruleStatus status = creator_->abi->delegate->create(&host_, &part, &self_)) {
    fail(ErrorCode::kInvalidModel, "delegate {}: {}", creator_->name, status);
  }
}

BoundDelegate::~BoundDelegate() {
  if (const auto destroy = creator_->abi->delegate->destroy) destroy(self_);
}

void BoundDelegate::run(const DLTensor* inputs, FerruleResult* outputs) const {
  guestFailure = nullptr;
  if (const FerruleStatus status = creator_->abi->delegate->run(self_, inputs, outputs)) {
    if (guestFailure) std::rethrow_exception(std::exchange(guestFailure, nullptr));
    fail(ErrorCode::kPlugin, "delegate {}: {}", creator_->name, status);
  }
}

std::shared_ptr<void> BoundDelegate::adopt(FerruleResult& result) const {
  return {result.owner, [release = std::exchange(result.release, nullptr), library = creator_](void* owner) {
            if (release != nullptr) release(owner);
          }};
}

}  // namespace ferrule::detail
