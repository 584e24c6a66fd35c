#pragma once

#include <ferrule/registry.hpp>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <vector>

#include "registry/creator_key.hpp"
#include "registry/read_section.hpp"

namespace ferrule::detail {

/// A hash table whose `find` takes no lock and may run beside anything. The other calls need one caller at a time.
class CreatorTable {
 public:
  CreatorHandle find(const CreatorKey& key) const noexcept {
    if (published_.load(std::memory_order_relaxed) == nullptr) return nullptr;
    const ReadSection section;
    return published_.load()->find(key, section.thread());
  }

  /// Inserts all or, if it throws, none. Their keys must be new.
  void insert(const std::vector<CreatorHandle>& creators);

  /// Returns what it removed, so that the caller can let go of it outside its lock.
  std::vector<CreatorHandle> remove(const std::function<bool(const Creator&)>& matches);

  std::vector<CreatorHandle> list() const;

 private:
  struct Entry {
    explicit Entry(const CreatorHandle& registered) : creator(registered), key(*registered) {}

    CreatorHandle creator;
    CreatorKey key;
  };

  /// Threads that copy one handle fight over its count. So each lane of threads makes its own copy of the entries that
  /// it meets, with a count of its own.
  class Buckets {
   public:
    explicit Buckets(size_t count) : mask_(count - 1), entries_(count), copies_(kLanes * count) {}
    ~Buckets();
    Buckets(const Buckets&) = delete;
    Buckets& operator=(const Buckets&) = delete;

    size_t size() const { return mask_ + 1; }
    void place(const Entry& entry);

    const CreatorHandle& find(const CreatorKey& key, uint32_t thread) noexcept {
      std::atomic<Copy*>* lane = &copies_[thread % kLanes * size()];
      for (uint64_t probe = key.hash;; ++probe) {
        const Copy* copy = lane[probe & mask_].load(std::memory_order_acquire);
        if (copy == nullptr) [[unlikely]] {
          const Entry* entry = entries_[probe & mask_].load();
          if (entry == nullptr) return none_;
          copyInto(lane[probe & mask_], *entry);
          if (key.isOf(*entry->creator)) return entry->creator;
        } else if (key.isOf(*copy->handle)) {
          return copy->handle;
        }
      }
    }

   private:
    static constexpr size_t kLanes = 8;

    struct Copy {
      CreatorHandle handle;  ///< Points at the creator, and owns this copy.
      CreatorHandle creator;
    };

    [[gnu::noinline]] static void copyInto(std::atomic<Copy*>& slot, const Entry& entry) noexcept;

    size_t mask_;
    std::vector<std::atomic<const Entry*>> entries_;
    std::vector<std::atomic<Copy*>> copies_;
    CreatorHandle none_;
  };

  void publish(std::unique_ptr<Buckets> buckets) noexcept;

  std::vector<std::unique_ptr<Entry>> entries_;
  std::unique_ptr<Buckets> buckets_;
  std::atomic<Buckets*> published_ = nullptr;
};

}  // namespace ferrule::detail
