#include "opencl_stream.hpp"

#include <ferrule/transport.hpp>

#include <mutex>
#include <optional>

#include "opencl_kernel.hpp"

namespace ferrule::opencl {

using transport::Address;

/// A marker costs as much as a launch, so it is enqueued only when something waits or asks, and then covers all that
/// the queue has by then.
class Stream::QueueEnd final : public transport::PolledEvent {
 public:
  QueueEnd(transport::Device& device, Owned<cl_command_queue> owned) : PolledEvent(device), queue(std::move(owned)) {}
  void wait() override { check(api().clFinish(queue.get()), "clFinish"); }

  bool poll() override {
    const std::scoped_lock lock(mutex_);
    if (!marker_) {
      const std::scoped_lock submitting(transport::nativeSubmissionMutex(device().info().uri));
      cl_event marker = nullptr;
      check(api().clEnqueueMarkerWithWaitList(queue.get(), 0, nullptr, &marker), "clEnqueueMarkerWithWaitList");
      marker_.emplace(marker, api().clReleaseEvent);
      check(api().clFlush(queue.get()), "clFlush");
    }
    cl_int status = CL_QUEUED;
    check(api().clGetEventInfo(marker_->get(), CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof status, &status, nullptr),
          "clGetEventInfo");
    return status <= CL_COMPLETE;  // Work that failed is below that.
  }

  void moveToEnd() {
    const std::scoped_lock lock(mutex_);
    marker_.reset();
  }

  Owned<cl_command_queue> queue;

 private:
  std::mutex mutex_;
  std::optional<Owned<cl_event>> marker_;
};

Stream::Stream(transport::Device& device, Owned<cl_command_queue> queue)
    : transport::Stream(device),
      queue_(queue.get()),
      end_(std::make_shared<QueueEnd>(device, std::move(queue))),
      submission_(transport::nativeSubmissionMutex(device.info().uri)) {}

std::shared_ptr<transport::Event> Stream::record() {
  check(api().clFlush(queue_), "clFlush");
  end_->moveToEnd();
  return end_;
}

void Stream::waitFor(transport::Event& event) {
  if (&event.device() != &device()) return event.wait();
  cl_command_queue other = static_cast<QueueEnd&>(event).queue.get();
  if (other == queue_) return;
  const std::scoped_lock lock(submission_);
  cl_event marker = nullptr;
  check(api().clEnqueueMarkerWithWaitList(other, 0, nullptr, &marker), "clEnqueueMarkerWithWaitList");
  const Owned<cl_event> owned(marker, api().clReleaseEvent);
  check(api().clFlush(other), "clFlush");
  check(api().clEnqueueBarrierWithWaitList(queue_, 1, &marker, nullptr), "clEnqueueBarrierWithWaitList");
}

void Stream::copy(Address to, Address from, size_t bytes) {
  const auto memory = [](Address address) { return static_cast<cl_mem>(address.data); };
  const auto host = [](Address address) { return static_cast<std::byte*>(address.data) + address.offset; };
  const std::scoped_lock lock(submission_);
  if (to.onHost) {
    check(api().clEnqueueReadBuffer(queue_, memory(from), CL_FALSE, from.offset, bytes, host(to), 0, nullptr, nullptr),
          "clEnqueueReadBuffer");
  } else if (from.onHost) {
    check(api().clEnqueueWriteBuffer(queue_, memory(to), CL_FALSE, to.offset, bytes, host(from), 0, nullptr, nullptr),
          "clEnqueueWriteBuffer");
  } else {
    check(
        api().clEnqueueCopyBuffer(queue_, memory(from), memory(to), from.offset, to.offset, bytes, 0, nullptr, nullptr),
        "clEnqueueCopyBuffer");
  }
}

void Stream::launch(transport::Kernel& kernel, const transport::LaunchGeometry& geometry,
                    std::span<const transport::KernelArg> args) {
  std::array<size_t, 3> local{};
  std::array<size_t, 3> global{};
  for (size_t axis = 0; axis < 3; ++axis) {
    local[axis] = geometry.block[axis];
    global[axis] = local[axis] * geometry.grid[axis];
  }
  cl_kernel bound = static_cast<Kernel&>(kernel).bind(args, geometry.sharedMem);
  const std::scoped_lock lock(submission_);
  check(api().clEnqueueNDRangeKernel(queue_, bound, 3, nullptr, global.data(), local.data(), 0, nullptr, nullptr),
        "clEnqueueNDRangeKernel");
}

void Stream::synchronize() {
  end_->wait();
}

}  // namespace ferrule::opencl
