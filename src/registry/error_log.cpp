#include <ferrule/error_recorder.hpp>

#include <new>

namespace ferrule {

void ErrorLog::reportError(ErrorCode code, const char* description) noexcept {
  const std::scoped_lock lock(mutex_);
  try {
    if (errors_.size() < capacity_) {
      errors_.emplace_back(code, description);
    } else {
      overflowed_ = true;
    }
  } catch (const std::bad_alloc&) {
    overflowed_ = true;
  }
}

std::vector<Error> ErrorLog::errors() const {
  const std::scoped_lock lock(mutex_);
  return errors_;
}

void ErrorLog::clear() noexcept {
  const std::scoped_lock lock(mutex_);
  errors_.clear();
  overflowed_ = false;
}

}  // namespace ferrule
