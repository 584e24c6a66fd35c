#include "binding/bound_delegate.hpp"

#include <ferrule/interrupt.hpp>
#include <ferrule/status.hpp>

#include <algorithm>
#include <deque>
#include <utility>

#include "core/exit.hpp"
#include "core/fail.hpp"

namespace ferrule::detail {

namespace {

thread_local std::exception_ptr guestFailure;

}  // namespace

/// A part with its own copies of the names and shapes that its maker only lent.
struct BoundDelegate::KeptPart : FerrulePart {
  KeptPart(const FerrulePart& lent, const std::vector<std::shared_ptr<const FerruleGuest>>& owned) : FerrulePart(lent) {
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

BoundDelegate::BoundDelegate(CreatorHandle creator, FerrulePart part,
                             std::vector<std::shared_ptr<const FerruleGuest>> guests, std::shared_ptr<void> weights,
                             transport::Device& device)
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
    throw DelegateError(ErrorCode::kInvalidModel, fmt::format("delegate {}: {}", creator_->name, status));
  }
  forks_ = forkCount();
}

BoundDelegate::~BoundDelegate() {
  const ExitGuard guard;
  const auto destroy = creator_->abi->delegate->destroy;
  if (destroy != nullptr && forks_ == forkCount()) destroy(self_);
}

void BoundDelegate::keepGuestsFailure(std::exception_ptr failure) {
  guestFailure = std::move(failure);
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
