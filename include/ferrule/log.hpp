#pragma once

#include <ferrule/abi.h>

#include <ferrule/export.hpp>

#include <cstdint>
#include <functional>
#include <string_view>

namespace ferrule {

enum class LogLevel : uint8_t { kError = FERRULE_LOG_ERROR, kWarning = FERRULE_LOG_WARNING, kInfo = FERRULE_LOG_INFO };

/// May be called from several threads at once.
using Logger = std::function<void(LogLevel, std::string_view)>;

/// Receives what Ferrule and its plugins log. Without one, errors and warnings go to standard error. Thread-safe.
FERRULE_API void setLogger(Logger logger);

FERRULE_API void log(LogLevel level, std::string_view message) noexcept;

}  // namespace ferrule
