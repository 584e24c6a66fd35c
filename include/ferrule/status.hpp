/// Turns exceptions into the C boundary's statuses and back. Header-only, so that plugins can use it.
#pragma once

#include <ferrule/abi.h>

#include <array>
#include <cstdio>
#include <exception>
#include <stdexcept>

namespace ferrule {

/// Copies `message`, cut to 4 KiB, to where it outlives the call.
inline FerruleStatus keepStatus(const char* message) noexcept {
  // A thread-local with a destructor would keep a plugin library mapped.
  thread_local std::array<char, 4096> kept;
  std::snprintf(kept.data(), kept.size(), "%s", message);
  return kept.data();
}

template <class Body>
FerruleStatus catchStatus(const Body& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (const std::exception& error) {
    return keepStatus(error.what());
  } catch (...) {
    return "an exception that is no std::exception was thrown";
  }
}

inline void throwStatus(FerruleStatus status) {
  if (status != nullptr) throw std::runtime_error(status);
}

}  // namespace ferrule
