#pragma once

#include <ferrule/device.hpp>
#include <ferrule/tensor.hpp>

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "execution/node_state.hpp"

namespace ferrule::detail {

/// One runner's dealings with its device: the stream, the copies and views between the two sides, and what must be
/// waited for before the host touches memory. On the CPU it has no stream, and only copies.
class Transfers {
 public:
  explicit Transfers(transport::Device& device) : device_(device) {}

  /// Chooses the stream, null for its own, and orders it after this runner's earlier work.
  void begin(void* native);
  /// Orders the run after the work that others have enqueued on a tensor of the caller's.
  void await(const Tensor& tensor, bool willWrite) {
    if (tensor.memory() != nullptr) awaitMemory(tensor, willWrite);
  }
  /// Ends a run that is still enqueued. The caller's stream is not used again until it is given again.
  void leavePending(std::span<const Tensor> inputs, std::span<const Tensor> outputs);
  /// Waits for the stream, and throws the first fault that its kernels reported.
  void synchronize();

  transport::Stream* stream() const { return stream_; }
  bool isBusy() const { return isBusy_; }
  /// Whether a kernel that may have reported a fault has not been waited for.
  bool hasUnreadReports() const { return !unread_.empty(); }
  bool usesHostMemory() const { return usesHostMemory_; }
  uint64_t bytesCopied() const { return bytesCopied_; }
  size_t stagingBytes() const { return staging_ ? staging_->size : 0; }

  void beforeHostWork() {
    if (usesHostMemory_) synchronize();
  }

  /// Lets the device work meanwhile on what it has been given.
  void beforeHostStep() {
    if (isBusy_) stream_->submitBatch();
    beforeHostWork();
  }

  void beforeDeviceWork() {
    isBusy_ = true;
    usesHostMemory_ |= hasViews_;
  }

  /// The same for a node's work, whose report the next wait reads. The node must outlive that.
  void beforeDeviceWork(NodeState& node) {
    beforeDeviceWork();
    if (!node.hasReport() || node.isUnread) return;
    unread_.push_back(&node);
    node.isUnread = true;
  }

  /// Grows `memory` to `bytes`, once nothing uses it.
  void reserve(std::shared_ptr<transport::Memory>& memory, bool onDevice, size_t bytes) {
    if (!memory || bytes > memory->size) grow(memory, onDevice, bytes);
  }

  /// The tensor on a side without a copy, where that is the cheapest way there. Otherwise absent.
  Tensor view(const Tensor& tensor, bool onDevice);
  /// Says that the views are gone.
  void endViews() { hasViews_ = false; }

  /// `to` is dense. Either may be on any device.
  void copy(const Tensor& to, const Tensor& from);

 private:
  void awaitMemory(const Tensor& tensor, bool willWrite);
  void grow(std::shared_ptr<transport::Memory>& memory, bool onDevice, size_t bytes);
  Tensor packInStaging(const Tensor& tensor);

  transport::Device& device_;
  std::vector<NodeState*> unread_;
  std::unique_ptr<transport::Stream> ownStream_;
  std::unique_ptr<transport::Stream> callersStream_;
  transport::Stream* stream_ = nullptr;
  std::shared_ptr<transport::Event> pending_;  ///< The end of an earlier run, until a stream waits for it.
  std::shared_ptr<transport::Event> awaited_;
  std::shared_ptr<transport::Memory> staging_;
  bool isBusy_ = false;
  bool usesHostMemory_ = false;
  bool hasViews_ = false;
  uint64_t bytesCopied_ = 0;
};

}  // namespace ferrule::detail
