#include "cuda_stream.hpp"

#include <ferrule/transport.hpp>

#include <bit>
#include <utility>

#include "cuda_kernel.hpp"

namespace ferrule::cuda {

using transport::Address;

class Stream::Event final : public transport::PolledEvent {
 public:
  Event(transport::Device& device, CUcontext context) : PolledEvent(device), context_(context) {
    check(api().cuEventCreate(&handle, CU_EVENT_DISABLE_TIMING), "cuEventCreate");
    owned_ = ownInContext(context, handle, api().cuEventDestroy);
  }

  void wait() override {
    const ContextScope scope(context_);
    const OutsideCapture outside;
    check(api().cuEventSynchronize(handle), "cuEventSynchronize");
  }

  bool poll() override {
    const ContextScope scope(context_);
    const OutsideCapture outside;
    const CUresult status = api().cuEventQuery(handle);
    if (status != CUDA_ERROR_NOT_READY) check(status, "cuEventQuery");
    return status == CUDA_SUCCESS;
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
  submit();
  if (isCapturing()) return nullptr;
  if (!event_) event_ = std::make_shared<Event>(device(), context_);
  check(api().cuEventRecord(event_->handle, stream_), "cuEventRecord");
  return event_;
}

/// Also for its own event: a handle may name another stream on another thread, or once the first is destroyed.
void Stream::waitFor(transport::Event& event) {
  const ContextScope scope(context_);
  // A graph cannot depend on work from before its capture.
  if (&event.device() != &device() || isCapturing()) return event.wait();
  submit();
  check(api().cuStreamWaitEvent(stream_, static_cast<Event&>(event).handle, 0), "cuStreamWaitEvent");
}

/// Takes no submission mutex: with pageable host memory, these calls wait for the device.
void Stream::copy(Address to, Address from, size_t bytes) {
  const auto device = [](Address address) { return std::bit_cast<CUdeviceptr>(address.data) + address.offset; };
  const auto host = [](Address address) { return static_cast<std::byte*>(address.data) + address.offset; };
  if (isInBatch_ && !to.onHost && !from.onHost) return held_.addCopy(device(to), device(from), bytes);
  const ContextScope scope(context_);
  submit();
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
  held_.addLaunch(static_cast<Kernel&>(kernel).function(geometry.sharedMem), geometry, args);
  if (!isInBatch_) submitInContext();
}

/// A native tactic may wait for the stream or work on the host, so it is never part of a graph.
FerruleStatus Stream::call(FerruleRun run, const void* instance, const FerruleCall& arguments) {
  const ContextScope scope(context_);
  submit();
  const bool wasInBatch = std::exchange(isInBatch_, false);
  const FerruleStatus status = run(instance, &arguments);
  isInBatch_ = wasInBatch;
  return status;
}

void Stream::beginBatch() {
  isInBatch_ = true;
  nextReplay_ = 0;
}

void Stream::endBatch() {
  isInBatch_ = false;
  submit();
}

void Stream::submit() const {
  if (held_.size() == 0) return;
  const ContextScope scope(context_);
  submitInContext();
}

void Stream::submitInContext() const {
  const auto clear = [](Stretch* stretch) { stretch->clear(); };
  const std::unique_ptr<Stretch, decltype(clear)> stretch(&held_);
  const std::scoped_lock lock(submission_);
  if (stretch->size() == 1 || isCapturing()) return stretch->enqueue(stream_);
  if (nextReplay_ == replays_.size()) replays_.emplace_back();
  replays_[nextReplay_++].submit(*stretch, context_, stream_);
}

bool Stream::isCapturing() const {
  // The stream that a ferrule.Stream made may be captured too, but a runner is given that one as the caller's.
  if (owned_.use_count() != 0) return false;
  const ContextScope scope(context_);
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  check(api().cuStreamIsCapturing(stream_, &status), "cuStreamIsCapturing");
  return status != CU_STREAM_CAPTURE_STATUS_NONE;
}

void Stream::synchronize() {
  const ContextScope scope(context_);
  submit();
  if (isCapturing()) {
    throw Error(ErrorCode::kInvalidArgument,
                "the stream is being captured, and this run must wait for it: run once before the capture, keep every "
                "tensor on the device, and capture no size that depends on the data");
  }
  check(api().cuStreamSynchronize(stream_), "cuStreamSynchronize");
}

void* Stream::native() const {
  submit();
  return stream_;
}

}  // namespace ferrule::cuda
