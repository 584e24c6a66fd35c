#include <ferrule/device.hpp>
#include <ferrule/log.hpp>
#include <ferrule/memory.hpp>
#include <ferrule/status.hpp>

#include <algorithm>

namespace ferrule::transport {
namespace {

/// Readers on ever new streams would make the record grow without end.
constexpr size_t kMostUses = 16;

}  // namespace

Memory::~Memory() {
  if (!wasUsed_ || releaseIsOrdered) return;
  if (const FerruleStatus status = catchStatus([&] { await(nullptr, true); })) log(LogLevel::kError, status);
}

void Memory::awaitUses(Stream* stream, bool willWrite, const Event* awaited) const {
  const auto conflicts = [&](const Use& use) { return (use.writes || willWrite) && use.event.get() != awaited; };
  std::unique_lock lock(mutex_);
  std::vector<Use> pending;
  std::ranges::copy_if(uses_, std::back_inserter(pending), conflicts);
  const size_t marks = marks_;
  lock.unlock();

  for (const Use& use : pending) {
    use.event->device().requireUsable();
    stream != nullptr ? stream->waitFor(*use.event) : use.event->wait();
  }
  if (stream != nullptr) return;
  lock.lock();
  // A stream's event is recorded again for later work, so one that was marked meanwhile must stay.
  if (marks == marks_) std::erase_if(uses_, conflicts);
  isBusy_ = !uses_.empty();
}

void Memory::markUse(const std::shared_ptr<Event>& event, bool writes) {
  if (!event) return;
  wasUsed_ = true;
  const Memory& shared = root();
  std::unique_lock lock(shared.mutex_);
  auto use = std::ranges::find(shared.uses_, event, &Use::event);
  if (use == shared.uses_.end()) use = shared.uses_.insert(use, {event, writes});
  use->writes |= writes;
  ++shared.marks_;
  shared.isBusy_ = true;
  const bool isCrowded = shared.uses_.size() > kMostUses;
  lock.unlock();
  if (isCrowded) await(nullptr, true);
}

}  // namespace ferrule::transport
