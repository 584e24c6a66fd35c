#include "execution/transfers.hpp"

#include <ferrule/transport.hpp>

#include <utility>

#include "core/fail.hpp"
#include "transport/layout.hpp"
#include "transport/transfer.hpp"

namespace ferrule::detail {
namespace {

void raiseFaultOf(NodeState& node) try { node.raiseFault(); } catch (...) {
  rethrowWith(ErrorCode::kPlugin, node.op().label());
}

}  // namespace

void Transfers::begin(void* native) {
  if (device_.isHost()) {
    if (native != nullptr) fail(ErrorCode::kInvalidArgument, "a stream was given, but this runs on the CPU");
    return;
  }
  device_.requireUsable();
  auto& wanted = native != nullptr ? callersStream_ : ownStream_;
  if (!wanted || (native != nullptr && wanted->native() != native)) wanted = device_.createStream(native);
  stream_ = wanted.get();
  if (pending_) stream_->waitFor(*pending_);
  awaited_ = std::exchange(pending_, nullptr);
}

void Transfers::awaitMemory(const Tensor& tensor, bool willWrite) {
  const bool isOnDevice = stream_ != nullptr && isOn(tensor, device_);
  tensor.memory()->await(isOnDevice ? stream_ : nullptr, willWrite, isOnDevice ? awaited_.get() : nullptr);
}

void Transfers::leavePending(std::span<const Tensor> inputs, std::span<const Tensor> outputs) {
  if (!isBusy_) return;
  pending_ = stream_->record();
  if (!pending_ && stream_->isCapturing()) isBusy_ = false;
  for (const auto& [tensors, writes] : {std::pair(inputs, false), std::pair(outputs, true)}) {
    for (const Tensor& tensor : tensors) {
      if (tensor.memory() != nullptr && !tensor.onHost()) tensor.memory()->markUse(pending_, writes);
    }
  }
}

void Transfers::synchronize() {
  if (!isBusy_) return;
  const auto lock = lockIfExclusive(device_);
  if (pending_) begin(nullptr);

  // Every report is read, so that no fault is left for a later run; the earliest failure is the one to tell.
  std::exception_ptr failure;
  const auto attempt = [&](const auto& body) {
    try {
      body();
    } catch (...) {
      if (!failure) failure = std::current_exception();
    }
  };
  for (NodeState* node : unread_) attempt([&] { node->fetchReport(*stream_); });
  isBusy_ = usesHostMemory_ = false;
  attempt([&] { stream_->synchronize(); });
  for (NodeState* node : unread_) {
    node->isUnread = false;
    attempt([&] { raiseFaultOf(*node); });
  }
  unread_.clear();
  if (failure) std::rethrow_exception(failure);
}

void Transfers::grow(std::shared_ptr<transport::Memory>& memory, bool onDevice, size_t bytes) {
  if (memory && (onDevice ? isBusy_ : usesHostMemory_)) synchronize();
  memory = nullptr;
  memory = (onDevice ? device_ : transport::hostDevice()).allocate(bytes);
}

Tensor Transfers::view(const Tensor& tensor, bool onDevice) {
  // Pinning the host's memory for one run costs a separate device more than copying it.
  const bool isWorthIt = onDevice ? device_.info().hasUnifiedMemory || !tensor.onHost()
                                  : !isOn(tensor, device_) || device_.info().hasUnifiedMemory;
  std::string unused;
  Tensor shared = isWorthIt && tensor.count() > 0
                      ? shareTensor(tensor, onDevice ? device_ : transport::hostDevice(), unused)
                      : Tensor();
  if (!shared || stream_ == nullptr) return shared;
  hasViews_ |= onDevice;
  // The host may read it only after the device has done its own work, and any that it was told to wait for.
  if (!onDevice && isOn(tensor, device_)) isBusy_ = usesHostMemory_ = true;
  return shared;
}

void Transfers::copy(const Tensor& to, const Tensor& from) {
  bytesCopied_ += from.byteSize();
  const auto isNear = [&](const Tensor& tensor) { return tensor.onHost() || isOn(tensor, device_); };
  const bool isOneCopy = isNear(to) && isNear(from) && !(to.onHost() && from.onHost());
  if (isOneCopy && (from.isDense() || from.onHost())) {
    Tensor dense = from.isDense() ? Tensor() : packInStaging(from);
    beforeDeviceWork();
    usesHostMemory_ |= to.onHost() || from.onHost();
    return enqueueCopy(*stream_, to, dense ? dense : from);
  }
  if (to.onHost() && from.onHost()) {
    beforeHostWork();
    packOnHost(to.data(), from);
    return countCopied(from.byteSize());
  }
  // A third device, or gaps in a device's tensor: the general route, which waits.
  if (stream_ != nullptr) beforeDeviceWork();
  synchronize();
  to.copyFrom(from);
}

Tensor Transfers::packInStaging(const Tensor& tensor) {
  beforeHostWork();
  reserve(staging_, false, tensor.byteSize());
  Tensor packed(staging_, tensor.type(), tensor.shape());
  copy(packed, tensor);
  return packed;
}

}  // namespace ferrule::detail
