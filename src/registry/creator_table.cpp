#include "registry/creator_table.hpp"

#include <algorithm>
#include <bit>

namespace ferrule::detail {
namespace {

/// At most half full, so that a probe always ends.
size_t bucketsFor(size_t entries) {
  return std::bit_ceil(2 * entries + 2);
}

}  // namespace

CreatorTable::Buckets::~Buckets() {
  for (const auto& slot : copies_) {
    if (Copy* copy = slot.load(std::memory_order_relaxed)) CreatorHandle().swap(copy->handle);
  }
}

void CreatorTable::Buckets::place(const Entry& entry) {
  uint64_t probe = entry.key.hash;
  while (entries_[probe & mask_].load(std::memory_order_relaxed) != nullptr) ++probe;
  entries_[probe & mask_].store(&entry, std::memory_order_release);
}

void CreatorTable::Buckets::copyInto(std::atomic<Copy*>& slot, const Entry& entry) noexcept try {
  const auto copy = std::make_shared<Copy>(nullptr, entry.creator);
  copy->handle = {copy, entry.creator.get()};
  if (Copy* none = nullptr; !slot.compare_exchange_strong(none, copy.get())) copy->handle = nullptr;
} catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): a lookup works without the copy.
}

void CreatorTable::publish(std::unique_ptr<Buckets> buckets) noexcept {
  published_.store(buckets.get());
  buckets_.swap(buckets);
  if (buckets) waitForReaders();
}

void CreatorTable::insert(const std::vector<CreatorHandle>& creators) {
  std::vector<std::unique_ptr<Entry>> added;
  added.reserve(creators.size());
  for (const auto& creator : creators) added.push_back(std::make_unique<Entry>(creator));

  // One creator goes into the live table; several appear together, in a new one.
  const size_t needed = bucketsFor(entries_.size() + added.size());
  entries_.reserve(needed / 2);
  auto fresh =
      added.size() == 1 && buckets_ && buckets_->size() >= needed ? nullptr : std::make_unique<Buckets>(needed);
  if (fresh) {
    for (const auto& entry : entries_) fresh->place(*entry);
  }
  for (auto& entry : added) (fresh ? fresh : buckets_)->place(*entries_.emplace_back(std::move(entry)));
  if (fresh) publish(std::move(fresh));
}

std::vector<CreatorHandle> CreatorTable::remove(const std::function<bool(const Creator&)>& matches) {
  const auto gone = std::ranges::partition(entries_, [&](const auto& entry) { return !matches(*entry->creator); });
  std::vector<CreatorHandle> removed;
  for (const auto& entry : gone) removed.push_back(entry->creator);
  if (removed.empty()) return removed;

  auto fresh = std::make_unique<Buckets>(bucketsFor(entries_.size() - removed.size()));
  std::for_each(entries_.begin(), gone.begin(), [&](const auto& entry) { fresh->place(*entry); });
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
