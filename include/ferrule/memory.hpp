#pragma once

#include <ferrule/export.hpp>

#include <atomic>
#include <cstddef>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

namespace ferrule::transport {

class Device;
class Event;
class Stream;

/// Memory that another API or process can import.
struct ExportedMemory {
  int descriptor = -1;  ///< The receiver's to close.
  size_t size = 0;      ///< Of the whole allocation.
};

/// A range of one device's memory, and the enqueued work that uses it. Where devices share bytes, each has a Memory of
/// its own whose `base` is the one that it was made from, and they all have one record of that work.
class FERRULE_API Memory {
 public:
  Memory() = default;
  /// Waits for the work that was enqueued through this object, unless `releaseIsOrdered`.
  ~Memory();
  Memory(const Memory&) = delete;
  Memory& operator=(const Memory&) = delete;

  /// Orders a coming read or write after the work that it conflicts with: on `stream`, or with null by waiting.
  /// `awaited` is an event that the stream waits for already. Thread-safe.
  void await(Stream* stream, bool willWrite, const Event* awaited = nullptr) const {
    if (root().isBusy_.load(std::memory_order_acquire)) root().awaitUses(stream, willWrite, awaited);
  }

  /// Records that work up to `event` reads or writes this memory. A null event is done. Thread-safe.
  void markUse(const std::shared_ptr<Event>& event, bool writes);

  // Set by whoever makes it, and constant from then on. They are released from the last to the first.
  std::shared_ptr<Device> device;
  std::shared_ptr<Memory> base;
  std::shared_ptr<void> resources;
  void* handle = nullptr;  ///< An address, or the device's name for a buffer that this range lies `offset` bytes into.
  size_t offset = 0;
  size_t size = 0;
  void* host = nullptr;           ///< Where the host can read and write the same bytes, if it can.
  bool releaseIsOrdered = false;  ///< Whether the driver keeps the memory for the work that still uses it.
  std::function<ExportedMemory()> exportMemory;

 private:
  struct Use {
    std::shared_ptr<Event> event;
    bool writes;
  };

  const Memory& root() const { return base ? base->root() : *this; }
  void awaitUses(Stream* stream, bool willWrite, const Event* awaited) const;

  std::atomic<bool> wasUsed_ = false;
  mutable std::atomic<bool> isBusy_ = false;
  mutable std::mutex mutex_;
  mutable std::vector<Use> uses_;
  mutable size_t marks_ = 0;

 public:
  /// On a device of handles, gives a handle for `size` bytes from `offset` on, with which an engine keeps many tensors
  /// in one buffer. The offset is a multiple of `sliceAlignment`, which is 0 where there is no such function.
  std::function<std::shared_ptr<void>(size_t offset, size_t size)> slice;
  size_t sliceAlignment = 0;
};

}  // namespace ferrule::transport
