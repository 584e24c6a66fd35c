#include "registry/creator_table.hpp"

#include <xxhash.h>

#include <algorithm>
#include <bit>

#include "registry/read_section.hpp"

namespace ferrule::detail {
namespace {

uint64_t hashOf(std::string_view text) noexcept {
  return XXH3_64bits(text.data(), text.size());
}

/// At most half full, so that a probe always ends.
size_t bucketsFor(size_t entries) {
  return std::bit_ceil(2 * entries + 2);
}

}  // namespace

CreatorKey::CreatorKey(std::string_view keyName, std::string_view keyVersion, std::string_view keyNameSpace) noexcept
    : name(keyName),
      version(keyVersion),
      nameSpace(keyNameSpace),
      hash(hashOf(name) ^ std::rotl(hashOf(version), 21) ^ std::rotl(hashOf(nameSpace), 42)) {}

CreatorHandle CreatorTable::find(const CreatorKey& key) const noexcept {
  const ReadSection section;
  const Buckets* buckets = published_.load();
  for (uint64_t probe = key.hash; buckets != nullptr; ++probe) {
    const Entry* entry = (*buckets)[probe & (buckets->size() - 1)].load();
    if (entry == nullptr) break;
    if (entry->hash != key.hash) continue;
    const Creator& found = *entry->creator;
    if (found.name == key.name && found.version == key.version && found.nameSpace == key.nameSpace)
      return entry->creator;
  }
  return nullptr;
}

void CreatorTable::place(Buckets& buckets, const Entry& entry) {
  uint64_t probe = entry.hash;
  while (buckets[probe & (buckets.size() - 1)].load(std::memory_order_relaxed) != nullptr) ++probe;
  buckets[probe & (buckets.size() - 1)].store(&entry, std::memory_order_release);
}

void CreatorTable::publish(std::unique_ptr<Buckets> buckets) noexcept {
  published_.store(buckets.get());
  buckets_.swap(buckets);
  if (buckets) waitForReaders();
}

void CreatorTable::insert(const std::vector<CreatorHandle>& creators) {
  std::vector<std::unique_ptr<Entry>> added;
  added.reserve(creators.size());
  for (const auto& creator : creators) added.push_back(std::make_unique<Entry>(CreatorKey(*creator).hash, creator));

  // One creator goes into the live table; several appear together, in a new one.
  const size_t needed = bucketsFor(entries_.size() + added.size());
  entries_.reserve(needed / 2);
  auto fresh =
      added.size() == 1 && buckets_ && buckets_->size() >= needed ? nullptr : std::make_unique<Buckets>(needed);
  if (fresh) {
    for (const auto& entry : entries_) place(*fresh, *entry);
  }
  for (auto& entry : added) place(fresh ? *fresh : *buckets_, *entries_.emplace_back(std::move(entry)));
  if (fresh) publish(std::move(fresh));
}

std::vector<CreatorHandle> CreatorTable::remove(const std::function<bool(const Creator&)>& matches) {
  const auto gone = std::ranges::partition(entries_, [&](const auto& entry) { return !matches(*entry->creator); });
  std::vector<CreatorHandle> removed;
  for (const auto& entry : gone) removed.push_back(entry->creator);
  if (removed.empty()) return removed;

  auto fresh = std::make_unique<Buckets>(bucketsFor(entries_.size() - removed.size()));
  std::for_each(entries_.begin(), gone.begin(), [&](const auto& entry) { place(*fresh, *entry); });
  publish(std::move(fresh));
  entries_.erase(gone.begin(), gone.end());
  return removed;
}

std::vector<CreatorHandle> CreatorTable::list() const {
  std::vector<CreatorHandle> creators;
  creators.reserve(entries_.size());
  for (const auto& entry : entries_) creators.push_back(entry->creator);
  return creators;
}

}  // namespace ferrule::detail
