#include "cuda_stream.hpp"

#include <ferrule/transport.hpp>

#include <bit>

#include "cuda_kernel.hpp"

namespace ferrule::cuda {

using transport::Address;

class Stream::Event final : public transport::Event {
 public:
  Event(transport::Device& device, CUcontext context) : transport::Event(device), context_(context) {
    check(api().cuEventCreate(&handle, CU_EVENT_DISABLE_TIMING), "cuEventCreate");
    owned_ = ownInContext(context, handle, api().cuEventDestroy);
  }

  void wait() override {
    const ContextScope scope(context_);
    check(api().cuEventSynchronize(handle), "cuEventSynchronize");
  }

  CUevent handle = nullptr;

 private:
  CUcontext context_;
  std::shared_ptr<void> owned_;
};

Stream::Stream(transport::Device& device, CUcontext context, CUstream callers)
    : transport::Stream(device),
      context_(context),
      stream_(callers),
      submission_(transport::nativeSubmissionMutex(device.info().uri)) {
  if (callers != nullptr) return;
  const ContextScope scope(context_);
  // A blocking stream is ordered with the default one, where callers who name no stream leave their inputs.
  check(api().cuStreamCreate(&stream_, CU_STREAM_DEFAULT), "cuStreamCreate");
  owned_ = ownInContext(context, stream_, api().cuStreamDestroy);
}

std::shared_ptr<transport::Event> Stream::record() {
  const ContextScope scope(context_);
  if (!event_) event_ = std::make_shared<Event>(device(), context_);
  check(api().cuEventRecord(event_->handle, stream_), "cuEventRecord");
  return event_;
}

/// Also for its own event: a handle may name another stream on another thread, or once the first is destroyed.
void Stream::waitFor(transport::Event& event) {
  if (&event.device() != &device()) return event.wait();
  const ContextScope scope(context_);
  check(api().cuStreamWaitEvent(stream_, static_cast<Event&>(event).handle, 0), "cuStreamWaitEvent");
}

/// Takes no submission mutex: with pageable host memory, these calls wait for the device.
void Stream::copy(Address to, Address from, size_t bytes) {
  const auto device = [](Address address) { return std::bit_cast<CUdeviceptr>(address.data) + address.offset; };
  const auto host = [](Address address) { return static_cast<std::byte*>(address.data) + address.offset; };
  const ContextScope scope(context_);
  if (to.onHost) {
    check(api().cuMemcpyDtoHAsync(host(to), device(from), bytes, stream_), "cuMemcpyDtoHAsync");
  } else if (from.onHost) {
    check(api().cuMemcpyHtoDAsync(device(to), host(from), bytes, stream_), "cuMemcpyHtoDAsync");
  } else {
    check(api().cuMemcpyDtoDAsync(device(to), device(from), bytes, stream_), "cuMemcpyDtoDAsync");
  }
}

void Stream::launch(transport::Kernel& kernel, const transport::LaunchGeometry& geometry,
                    std::span<const transport::KernelArg> args) {
  const ContextScope scope(context_);
  const std::scoped_lock lock(submission_);
  static_cast<Kernel&>(kernel).launch(geometry, args, stream_);
}

FerruleStatus Stream::call(FerruleRun run, const void* instance, const FerruleCall& arguments) {
  const ContextScope scope(context_);
  return run(instance, &arguments);
}

void Stream::synchronize() {
  const ContextScope scope(context_);
  check(api().cuStreamSynchronize(stream_), "cuStreamSynchronize");
}

}  // namespace ferrule::cuda
