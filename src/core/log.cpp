#include <ferrule/log.hpp>

#include <cstdio>
#include <memory>
#include <mutex>

#include "core/fork.hpp"

namespace ferrule {
namespace {

struct LoggerSlot {
  detail::ForkSafe<std::mutex> mutex;
  std::shared_ptr<const Logger> logger;
};

LoggerSlot& loggerSlot() {
  static auto& slot = *new LoggerSlot;
  return slot;
}

}  // namespace

void setLogger(Logger logger) {
  auto shared = logger ? std::make_shared<const Logger>(std::move(logger)) : nullptr;
  const std::scoped_lock lock(loggerSlot().mutex);
  loggerSlot().logger.swap(shared);
}

void log(LogLevel level, std::string_view message) noexcept {
  try {
    std::unique_lock lock(loggerSlot().mutex);
    const auto logger = loggerSlot().logger;
    lock.unlock();
    if (logger) {
      (*logger)(level, message);
    } else if (level != LogLevel::kInfo) {
      std::fprintf(stderr, "ferrule: %.*s\n", static_cast<int>(message.size()), message.data());
    }
  } catch (...) {
    std::fputs("ferrule: the logger threw an exception\n", stderr);
  }
}

}  // namespace ferrule
