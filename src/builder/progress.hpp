#pragma once

#include <functional>
#include <mutex>
#include <string>
#include <string_view>
#include <thread>

namespace ferrule::detail {

/// Tells a listener what a long build is doing. It has a thread of its own, since the slowest steps are single calls of
/// other libraries.
class Progress {
 public:
  using Listener = std::function<void(std::string_view)>;

  /// `listener` may be empty.
  explicit Progress(Listener listener);

  /// `total` is how many times `advance` will be called, if at all. Both throw once the build is interrupted.
  void begin(std::string activity, size_t total = 0);
  void advance();

 private:
  void watch(const std::stop_token& stop);

  Listener listener_;
  std::mutex mutex_;
  std::string activity_;
  size_t done_ = 0;
  size_t total_ = 0;
  std::jthread watcher_;
};

}  // namespace ferrule::detail
