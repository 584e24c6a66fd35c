#pragma once

#include <ferrule/error.hpp>
#include <ferrule/export.hpp>

#include <atomic>
#include <cstdint>
#include <mutex>
#include <vector>

namespace ferrule {

/// Receives the causes of failed calls, from any thread. Its owner keeps it alive until its count is back at zero.
class FERRULE_API ErrorRecorder {
 public:
  virtual ~ErrorRecorder() = default;
  virtual void reportError(ErrorCode code, const char* description) noexcept = 0;
  /// Both return the new count.
  virtual int32_t incRefCount() noexcept = 0;
  virtual int32_t decRefCount() noexcept = 0;
};

/// A thread-safe recorder that keeps the first `capacity` errors.
class FERRULE_API ErrorLog final : public ErrorRecorder {
 public:
  explicit ErrorLog(size_t capacity = 256) : capacity_(capacity) {}

  void reportError(ErrorCode code, const char* description) noexcept override;
  int32_t incRefCount() noexcept override { return ++references_; }
  int32_t decRefCount() noexcept override { return --references_; }

  int32_t refCount() const noexcept { return references_; }
  std::vector<Error> errors() const;
  /// Whether an error was dropped since the last `clear`.
  bool hasOverflowed() const noexcept { return overflowed_; }
  void clear() noexcept;

 private:
  size_t capacity_;
  std::atomic<int32_t> references_ = 0;
  std::atomic<bool> overflowed_ = false;
  mutable std::mutex mutex_;
  std::vector<Error> errors_;
};

}  // namespace ferrule
