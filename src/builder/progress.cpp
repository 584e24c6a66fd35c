#include "builder/progress.hpp"

#include <fmt/format.h>
#include <ferrule/interrupt.hpp>
#include <ferrule/status.hpp>

#include <chrono>
#include <condition_variable>

namespace ferrule::detail {

Progress::Progress(Listener listener) : listener_(std::move(listener)) {
  if (listener_) watcher_ = std::jthread([this](const std::stop_token& stop) { watch(stop); });
}

void Progress::begin(std::string activity, size_t total) {
  Interrupter::check();
  const std::scoped_lock lock(mutex_);
  activity_ = std::move(activity);
  done_ = 0;
  total_ = total;
}

void Progress::advance() {
  Interrupter::check();
  const std::scoped_lock lock(mutex_);
  ++done_;
}

void Progress::watch(const std::stop_token& stop) {
  constexpr std::chrono::seconds kInterval(2);
  const auto start = std::chrono::steady_clock::now();
  std::condition_variable_any sleeper;
  std::unique_lock lock(mutex_);
  while (!sleeper.wait_for(lock, stop, kInterval, [&] { return stop.stop_requested(); })) {
    catchStatus([&] {
      const auto took = std::chrono::round<std::chrono::seconds>(std::chrono::steady_clock::now() - start);
      const std::string count = total_ > 0 ? fmt::format(", {} of {}", done_, total_) : "";
      listener_(fmt::format("after {} s: {}{}", took.count(), activity_, count));
    });
  }
}

}  // namespace ferrule::detail
