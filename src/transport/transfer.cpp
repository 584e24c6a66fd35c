#include "transport/transfer.hpp"

#include <atomic>

#include "core/fail.hpp"
#include "transport/endpoints.hpp"
#include "transport/layout.hpp"

namespace ferrule {
namespace detail {
namespace {

using transport::Device;
using transport::Memory;
using transport::Stream;

std::atomic<uint64_t> copied = 0;

/// Just the bytes that the tensor lies in, as the host's: a slice must not pin or map its whole array.
std::shared_ptr<Memory> hostSpanOf(const Tensor& tensor) {
  const auto [lowest, end] = reachOf(tensor);
  const bool isTracked = tensor.memory() != nullptr;
  return transport::hostDevice().describe(hostAddressOf(tensor) + lowest, end - lowest,
                                          isTracked ? nullptr : tensor.owner(),
                                          isTracked ? std::static_pointer_cast<Memory>(tensor.owner()) : nullptr);
}

/// The memory on `device` that this tensor's was made from, if there is any.
Tensor viewOnBase(const Tensor& tensor, const Device& device) {
  std::byte* address = hostAddressOf(tensor);
  for (auto base = tensor.memory() != nullptr ? tensor.memory()->base : nullptr; base; base = base->base) {
    if (base->device.get() != &device) continue;
    return tensor.movedTo(base,
                          address != nullptr ? address - static_cast<std::byte*>(base->host) : offsetInMemory(tensor));
  }
  return {};
}

std::shared_ptr<Memory> tryToShare(Device& device, const std::shared_ptr<Memory>& from, std::string& whyNot) try {
  return device.share(from, whyNot);
} catch (const Error& error) {
  whyNot = error.what();
  return nullptr;
}

void awaitTensor(const Tensor& tensor, Stream* stream, bool willWrite) {
  if (tensor.memory() != nullptr) tensor.memory()->await(stream, willWrite);
}

Tensor onHost(const Tensor& tensor) {
  return tensor.onHost() ? tensor : tensor.movedTo(hostSpanOf(tensor), -reachOf(tensor).first);
}

/// The span of memory that a device's strided tensor lies in, downloaded and viewed with the same strides.
Tensor downloadSpan(const Tensor& tensor) {
  const auto [lowest, end] = reachOf(tensor);
  const Tensor whole = tensor.tracked();
  const auto memory = std::static_pointer_cast<Memory>(whole.owner());
  const Tensor bytes(memory, DataType::kUInt8, {end - lowest});
  const Tensor span = bytes.movedTo(memory, offsetInMemory(whole) + lowest).copyTo("cpu://");
  return tensor.movedTo(std::static_pointer_cast<Memory>(span.owner()), -lowest);
}

void copyOnStream(Device& device, const Tensor& to, const Tensor& from, Stream* given) {
  device.requireUsable();
  const auto lock = lockIfExclusive(device);
  const bool usesGiven = given != nullptr && &given->device() == &device;
  const std::unique_ptr<Stream> own = usesGiven ? nullptr : device.createStream(nullptr);
  Stream& stream = usesGiven ? *given : *own;
  awaitTensor(from, &stream, false);
  awaitTensor(to, &stream, true);
  const auto reachable = [&](const Tensor& tensor) { return isOn(tensor, device) ? tensor : onHost(tensor); };
  enqueueCopy(stream, reachable(to), reachable(from));
  // A plain view has no record in which a later use would find the copy.
  if (!usesGiven || to.memory() == nullptr || from.memory() == nullptr) return stream.synchronize();
  const auto event = stream.record();
  from.memory()->markUse(event, false);
  to.memory()->markUse(event, true);
}

void copyTensor(const Tensor& to, const Tensor& from, Stream* stream) {
  if (from.count() == 0) return;
  const bool seesTarget = hostAddressOf(to) != nullptr;
  const bool seesSource = hostAddressOf(from) != nullptr;
  if (stream != nullptr && from.isDense() && !stream->device().isHost()) {
    Device& device = stream->device();
    const bool isInvolved = isOn(to, device) || isOn(from, device);
    if (isInvolved && (seesTarget || isOn(to, device)) && (seesSource || isOn(from, device))) {
      return copyOnStream(device, to, from, stream);
    }
  }
  // What the caller enqueued before, unrecorded, still comes first.
  if (stream != nullptr) stream->synchronize();
  if (seesTarget && seesSource) {
    awaitTensor(from, nullptr, false);
    awaitTensor(to, nullptr, true);
    packOnHost(hostAddressOf(to), from);
    return countCopied(from.byteSize());
  }
  if (!from.isDense()) return copyTensor(to, seesSource ? from.copyTo("cpu://") : downloadSpan(from), nullptr);
  if (seesTarget) return copyOnStream(*deviceOf(from), to, from, nullptr);

  const auto target = deviceOf(to);
  if (seesSource || isOn(from, *target)) return copyOnStream(*target, to, seesSource ? onHost(from) : from, nullptr);
  // Two APIs on one card copy on that card, in whichever of them can see the other's memory.
  std::string unused;
  if (const Tensor shared = shareTensor(from, *target, unused)) return copyOnStream(*target, to, shared, nullptr);
  const auto source = deviceOf(from);
  if (const Tensor shared = shareTensor(to, *source, unused)) return copyOnStream(*source, shared, from, nullptr);
  copyTensor(to, from.copyTo("cpu://"), nullptr);
}

}  // namespace

std::shared_ptr<Device> deviceOf(const Tensor& tensor) {
  return tensor.memory() != nullptr ? tensor.memory()->device : transport::openDevice(tensor.device());
}

Tensor shareTensor(const Tensor& from, Device& device, std::string& whyNot) {
  const auto source = deviceOf(from);
  if (source.get() == &device) return from;
  device.requireUsable();
  if (from.count() == 0) return device.empty(from.type(), from.shape());
  if (Tensor view = viewOnBase(from, device)) return view;

  const Device& host = transport::hostDevice();
  whyNot = "no interop path leads there";
  if (!source->isHost() && &device != &host && hasInterop(source->info(), device.info())) {
    const Tensor whole = from.tracked();
    const auto shared = tryToShare(device, std::static_pointer_cast<Memory>(whole.owner()), whyNot);
    if (shared) return from.movedTo(shared, offsetInMemory(whole));
  }
  if (hostAddressOf(from) == nullptr) {
    if (device.isHost()) whyNot = "the host cannot address that memory";
    return {};
  }
  if (&device != &host && !hasInterop(host.info(), device.info()) && !hasInterop(source->info(), device.info()))
    return {};
  const auto shared = &device == &host ? hostSpanOf(from) : tryToShare(device, hostSpanOf(from), whyNot);
  return shared ? from.movedTo(shared, -reachOf(from).first) : Tensor();
}

Tensor transferTensor(const Tensor& from, Device& device, Transfer transfer) {
  if (!from) fail(ErrorCode::kInvalidArgument, "an absent tensor cannot be moved");
  std::string whyNot;
  if (Tensor shared = transfer != Transfer::kCopy ? shareTensor(from, device, whyNot) : Tensor()) return shared;
  if (transfer == Transfer::kZeroCopy) {
    fail(ErrorCode::kDevice, "a tensor on {} cannot reach {} without a copy: {}", from.uri(), device.info().uri,
         whyNot);
  }
  Tensor copy = device.empty(from.type(), from.shape());
  copyTensor(copy, from, nullptr);
  return copy;
}

void enqueueCopy(Stream& stream, const Tensor& to, const Tensor& from) {
  if (from.count() == 0) return;
  const auto addressOf = [](const Tensor& tensor) {
    return transport::Address{tensor.data(), tensor.byteOffset(), tensor.onHost()};
  };
  stream.copy(addressOf(to), addressOf(from), from.byteSize());
  countCopied(from.byteSize());
}

void countCopied(size_t bytes) {
  copied.fetch_add(bytes, std::memory_order_relaxed);
}

std::unique_lock<std::recursive_mutex> lockIfExclusive(const Device& device) {
  if (!device.info().hasExclusiveContext) return {};
  return std::unique_lock(transport::nativeContextMutex(device.info().uri));
}

}  // namespace detail

uint64_t transport::bytesCopied() {
  return detail::copied.load(std::memory_order_relaxed);
}

Tensor Tensor::to(const std::string& uri, Transfer transfer) const {
  return detail::transferTensor(*this, *transport::openDevice(uri), transfer);
}

void Tensor::copyFrom(const Tensor& source, transport::Stream* stream) const {
  if (source.type_ != type_ || source.shape_ != shape_) {
    detail::fail(ErrorCode::kInvalidArgument, "a {} {} cannot be copied into a {} {}", nameOf(source.type_),
                 toString(source.shape_), nameOf(type_), toString(shape_));
  }
  if (isReadOnly_ || !isDense())
    detail::fail(ErrorCode::kInvalidArgument, "a copy's target must be writable and contiguous");
  detail::copyTensor(*this, detail::overlaps(*this, source) ? source.copyTo("cpu://") : source, stream);
}

}  // namespace ferrule
