#pragma once

#include <ferrule/registry.hpp>

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <string_view>
#include <vector>

namespace ferrule::detail {

struct CreatorKey {
  CreatorKey(std::string_view keyName, std::string_view keyVersion, std::string_view keyNameSpace) noexcept;
  explicit CreatorKey(const Creator& creator) noexcept : CreatorKey(creator.name, creator.version, creator.nameSpace) {}

  std::string_view name;
  std::string_view version;
  std::string_view nameSpace;
  uint64_t hash;
};

/// A hash table whose `find` takes no lock and may run beside anything. The other calls need one caller at a time.
class CreatorTable {
 public:
  CreatorHandle find(const CreatorKey& key) const noexcept;

  /// Inserts all or, if it throws, none. Their keys must be new.
  void insert(const std::vector<CreatorHandle>& creators);

  /// Returns what it removed, so that the caller can let go of it outside its lock.
  std::vector<CreatorHandle> remove(const std::function<bool(const Creator&)>& matches);

  std::vector<CreatorHandle> list() const;

 private:
  struct Entry {
    uint64_t hash;
    CreatorHandle creator;
  };
  using Buckets = std::vector<std::atomic<const Entry*>>;

  static void place(Buckets& buckets, const Entry& entry);
  void publish(std::unique_ptr<Buckets> buckets) noexcept;

  std::vector<std::unique_ptr<Entry>> entries_;
  std::unique_ptr<Buckets> buckets_;
  std::atomic<const Buckets*> published_ = nullptr;
};

}  // namespace ferrule::detail
