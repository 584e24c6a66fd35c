/// A whole transport, to copy for a new device: `example://0`.
///
/// Its memory is apart from the host's and starts as rubbish, and its queues run later, on threads of their own. So a
/// program that lacks a copy or a wait goes wrong on it, where a CPU's OpenCL driver would hide the mistake.
#include <ferrule/error.hpp>
#include <ferrule/transport.hpp>

#include <chrono>
#include <condition_variable>
#include <cstring>
#include <deque>
#include <thread>
#include <utility>

#include "example_device.hpp"

namespace example {
namespace {

using namespace ferrule::transport;

// ---- The pretended hardware. A real transport calls its driver here.

class LateQueue final : public Queue, public std::enable_shared_from_this<LateQueue> {
 public:
  ~LateQueue() { waitUntil(position()); }

  void enqueue(std::function<void()> work) override {
    const std::scoped_lock lock(mutex_);
    work_.push_back(std::move(work));
    ++enqueued_;
    changed_.notify_all();
  }

  size_t position() {
    const std::scoped_lock lock(mutex_);
    return enqueued_;
  }

  void waitUntil(size_t position) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return done_ >= position; });
  }

 private:
  void serve(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    while (changed_.wait(lock, stop, [&] { return !work_.empty(); })) {
      std::function<void()> work = std::move(work_.front());
      work_.pop_front();
      lock.unlock();
      std::this_thread::sleep_for(std::chrono::microseconds(500));
      std::exchange(work, nullptr)();
      lock.lock();
      ++done_;
      changed_.notify_all();
    }
  }

  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::deque<std::function<void()>> work_;
  size_t enqueued_ = 0;
  size_t done_ = 0;
  std::jthread thread_{[this](const std::stop_token& stop) { serve(stop); }};
};

// ---- The transport: an event, a stream, a device, and the plugin that finds devices.

/// An event may outlive its stream, so it keeps the queue.
class ExampleEvent final : public Event {
 public:
  ExampleEvent(Device& device, std::shared_ptr<LateQueue> of) : Event(device), queue(std::move(of)) {}
  void wait() override { queue->waitUntil(position); }

  const std::shared_ptr<LateQueue> queue;
  std::atomic<size_t> position = 0;
};

class ExampleStream final : public Stream {
 public:
  ExampleStream(Device& device, const std::shared_ptr<LateQueue>& queue)
      : Stream(device), queue_(*queue), event_(std::make_shared<ExampleEvent>(device, queue)) {}

  /// Enqueues, and never waits: Ferrule keeps the memory alive and tracks who must wait for it.
  void copy(Address to, Address from, size_t bytes) override {
    const auto resolve = [](Address address) {
      return (address.onHost ? static_cast<std::byte*>(address.data)
                             : static_cast<Buffer*>(address.data)->bytes.data()) +
             address.offset;
    };
    // Other libraries that submit to this device take the same mutex.
    const std::scoped_lock lock(nativeSubmissionMutex(device().info().uri));
    queue_.enqueue([=] { std::memcpy(resolve(to), resolve(from), bytes); });
  }

  std::shared_ptr<Event> record() override {
    event_->position = queue_.position();
    return event_;
  }

  /// Another device's event can only be waited for on the host.
  void waitFor(Event& event) override {
    if (&event.device() != &device()) return event.wait();
    const auto& ours = static_cast<ExampleEvent&>(event);
    if (ours.queue.get() != &queue_)
      queue_.enqueue([queue = ours.queue, position = ours.position.load()] { queue->waitUntil(position); });
  }

  void synchronize() override { queue_.waitUntil(queue_.position()); }

  /// Native tactics get this as `Call::stream`, and callers pass it to `Context::run`.
  void* native() const override { return static_cast<Queue*>(&queue_); }

 private:
  LateQueue& queue_;
  std::shared_ptr<ExampleEvent> event_;
};

/// To run portable kernels, a device also overrides `load`, and its plugin `accepts`; to share memory, `share`.
class ExampleDevice final : public Device {
 public:
  using Device::Device;

  /// The handle is this device's name for the buffer. Setting no `host` address makes Ferrule copy in and out.
  std::shared_ptr<Memory> allocate(size_t bytes) override {
    const auto buffer = std::make_shared<Buffer>(std::vector(bytes, std::byte{0xA5}));
    return describe(buffer.get(), bytes, buffer);
  }

  std::unique_ptr<Stream> createStream(void* native) override {
    auto* callers = static_cast<LateQueue*>(static_cast<Queue*>(native));
    return std::make_unique<ExampleStream>(
        *this, callers != nullptr ? callers->shared_from_this() : std::make_shared<LateQueue>());
  }
};

class ExampleTransport final : public TransportPlugin {
 public:
  std::string scheme() const override { return "example"; }
  DLDeviceType deviceType() const override { return kDLExtDev; }

  /// A device that can share memory also calls `declareSchemeInterop` here.
  void declare() const override { declareBackendHandlesScheme("BufferExample", "example"); }

  /// Fill in every identifier that the driver gives, so that Ferrule knows the card under its other APIs.
  std::vector<TransportInfo> discover() override {
    return {{.uri = "example://0",
             .scheme = "example",
             .name = "Example device",
             .device = {kDLExtDev, 0},
             .hasExclusiveContext = true}};
  }

  std::shared_ptr<Device> open(const TransportInfo& info, const std::shared_ptr<void>& /*context*/) override {
    return std::make_shared<ExampleDevice>(info);
  }
};

}  // namespace
}  // namespace example

ferrule::transport::TransportPlugin* ferruleTransportPlugin() {
  return new example::ExampleTransport;
}
