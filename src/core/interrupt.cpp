#include <ferrule/interrupt.hpp>

#include <thread>
#include <utility>

namespace ferrule {
namespace {

constinit thread_local Interrupter* currentInterrupter = nullptr;

}  // namespace

constinit std::atomic<bool> Interrupter::hasAnyBeenInterrupted = false;

const char* Interrupted::what() const noexcept {
  return "interrupted";
}

Interrupter::Scope::Scope(Interrupter& interrupter) noexcept : outer_(std::exchange(currentInterrupter, &interrupter)) {
  if (outer_ != &interrupter) interrupter.isInterrupted_.store(false, std::memory_order_relaxed);
}

Interrupter::Scope::~Scope() {
  currentInterrupter = outer_;
}

void Interrupter::interrupt() noexcept {
  ++callers_;
  hasAnyBeenInterrupted = isInterrupted_ = true;
  if (const auto stop = stop_.load()) stop(user_);
  --callers_;
}

void Interrupter::checkThisThread() {
  const Interrupter* self = currentInterrupter;
  if (self != nullptr && self->isInterrupted_.load(std::memory_order_relaxed)) throw Interrupted();
}

bool Interrupter::watch(void (*stop)(void* user), void* user) noexcept {
  Interrupter* self = currentInterrupter;
  if (self == nullptr) return false;
  if (self->stop_.load(std::memory_order_relaxed) != nullptr) {
    self->stop_ = nullptr;
    while (self->callers_ != 0) std::this_thread::yield();
  }
  if (stop == nullptr) return true;
  self->user_ = user;
  self->stop_ = stop;
  if (self->isInterrupted_) stop(user);
  return true;
}

}  // namespace ferrule
