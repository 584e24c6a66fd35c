#include "engine/bound_delegate.hpp"

#include <ferrule/interrupt.hpp>
#include <ferrule/status.hpp>

#include <algorithm>
#include <deque>
#include <utility>

#include "core/exit.hpp"
#include "core/fail.hpp"

namespace ferrule::detail {

namespace {

/// A guest's error reaches its delegate's caller as text. This keeps its code and its own words.
thread_local std::exception_ptr guestFailure;

}  // namespace

/// One call of a guest at a time, with its outputs in the other runtime's memory.
struct Guest::Caller final : Destination {
  explicit Caller(const Program& program)
      : device(program.device->info().device),
        canFault(!program.work[0].op->plan().faults.empty()),
        runner(program),
        inputs(program.graph.inputs.size()),
        outputs(program.graph.outputs.size()) {}

  void run(FerruleGuestCall& current) {
    call = &current;
    for (size_t i = 0; i < inputs.size(); ++i) inputs[i] = Tensor(current.inputs[i]);
    try {
      runner.run(inputs, *this, current.threads, current.stream);
      // Nothing else would wait for this runner, and so read its fault.
      if (canFault) runner.synchronize();
    } catch (...) {
      guestFailure = std::current_exception();
      throw;
    }
  }

  const Tensor& place(size_t output, DataType type, const Shape& shape) override {
    void* data = nullptr;
    throwStatus(call->output(call, output, shape.data(), static_cast<int32_t>(shape.size()), &data));
    return outputs[output] = Tensor(data, type, shape, device);
  }

  DLDevice device;
  bool canFault;
  Runner runner;
  std::vector<Tensor> inputs;
  std::vector<Tensor> outputs;
  FerruleGuestCall* call = nullptr;
};

Guest::Guest(std::string type, std::unique_ptr<Program> program)
    : FerruleGuest{.device = kHost},
      type_(std::move(type)),
      program_(std::move(program)),
      callers_(std::make_shared<Pool<Caller>>()) {
  const Graph& graph = program_->graph;
  for (const int32_t value : graph.inputs) inputTypes_.push_back(static_cast<int32_t>(graph.values[value].type));
  for (const int32_t value : graph.outputs) outputTypes_.push_back(static_cast<int32_t>(graph.values[value].type));
  const Graph::Step& step = graph.steps[0];
  for (size_t i = 0; i < step.inputs.size(); ++i) {
    if (std::ranges::count(graph.inputs, step.inputs[i]) > 0)
      inputsOnHost_.push_back(step.plan->inputs[i].scalar_type != 0 ? 1 : 0);
  }
  const auto call = [](const FerruleGuest* self, FerruleGuestCall* arguments) {
    const auto& guest = *static_cast<const Guest*>(self);
    return catchStatus([&] { guest.callers_->borrow(*guest.program_)->run(*arguments); });
  };
  static_cast<FerruleGuest&>(*this) = {type_.c_str(),
                                       inputTypes_.data(),
                                       inputTypes_.size(),
                                       outputTypes_.data(),
                                       outputTypes_.size(),
                                       call,
                                       program_->device->info().device,
                                       inputsOnHost_.data()};
}

/// A part with its own copies of the names and shapes that its maker only lent.
struct BoundDelegate::KeptPart : FerrulePart {
  KeptPart(const FerrulePart& lent, const std::vector<std::unique_ptr<Guest>>& owned) : FerrulePart(lent) {
    const auto keep = [&](const char* text) { return text != nullptr ? texts.emplace_back(text).c_str() : nullptr; };
    std::ranges::transform(std::span(inputNames, inputCount), std::back_inserter(names), keep);
    std::ranges::transform(std::span(outputNames, outputCount), std::back_inserter(names), keep);
    for (const FerruleWeight& weight : std::span(weights, weightCount))
      weightViews.push_back({keep(weight.name), tensors.emplace_back(weight.tensor).dlpack()});
    for (const auto& guest : owned) guestViews.push_back(guest.get());
    inputNames = names.data();
    outputNames = names.data() + inputCount;
    weights = weightViews.data();
    guests = guestViews.data();
    guestCount = guestViews.size();
    runtime = keep(runtime);
  }

  std::deque<std::string> texts;
  std::deque<Tensor> tensors;
  std::vector<const char*> names;
  std::vector<FerruleWeight> weightViews;
  std::vector<const FerruleGuest*> guestViews;
};

BoundDelegate::BoundDelegate(CreatorHandle creator, FerrulePart part, std::vector<std::unique_ptr<Guest>> guests,
                             std::shared_ptr<void> weights, transport::Device& device)
    : creator_(std::move(creator)),
      host_(creator_->code.get()),
      stream_(device.isHost() ? nullptr : device.createStream(nullptr)),
      guests_(std::move(guests)),
      weights_(std::move(weights)) {
  part.device = device.info().device;
  part.stream = stream_ ? stream_->native() : nullptr;
  part_ = std::make_unique<KeptPart>(part, guests_);
  create();
}

void BoundDelegate::create() const {
  if (const FerruleStatus status = creator_->abi->delegate->create(&host_, part_.get(), &self_)) {
    fail(ErrorCode::kInvalidModel, "delegate {}: {}", creator_->name, status);
  }
  forks_ = forkCount();
}

BoundDelegate::~BoundDelegate() {
  const ExitGuard guard;
  const auto destroy = creator_->abi->delegate->destroy;
  if (destroy != nullptr && forks_ == forkCount()) destroy(self_);
}

void BoundDelegate::run(const DLTensor* inputs, FerruleResult* outputs) const {
  const ExitGuard guard;
  if (forks_ != forkCount()) {
    const std::scoped_lock lock(renewal_);
    if (forks_ != forkCount()) create();
  }
  guestFailure = nullptr;
  if (const FerruleStatus status = creator_->abi->delegate->run(self_, inputs, outputs)) {
    if (guestFailure) std::rethrow_exception(std::exchange(guestFailure, nullptr));
    Interrupter::check();
    fail(ErrorCode::kPlugin, "delegate {}: {}", creator_->name, status);
  }
}

std::shared_ptr<void> BoundDelegate::adopt(FerruleResult& result) const {
  return {result.owner,
          [release = std::exchange(result.release, nullptr), library = creator_, forks = forkCount()](void* owner) {
            if (release != nullptr && forks == forkCount()) release(owner);
          }};
}

}  // namespace ferrule::detail
