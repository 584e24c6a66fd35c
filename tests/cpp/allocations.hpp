/// The tests' own `operator new`, which counts and fails on demand. Unlike a sanitizer's, it throws when memory is
/// short.
#pragma once

#include <cstddef>

namespace ferrule::test {

/// How often the calling thread has called `operator new`.
size_t allocationCount();

/// While it lives, the calling thread's allocations fail after `granted` of them: one, or with `lasts` all. Those of
/// the test itself, of drivers and of ONNX Runtime are left out.
class Shortage {
 public:
  Shortage(size_t granted, bool lasts);
  ~Shortage();
  Shortage(const Shortage&) = delete;
  Shortage& operator=(const Shortage&) = delete;

  bool wasReached() const { return wasReached_; }
  /// How many were made before the first that failed.
  size_t made() const { return made_; }
  bool refuses();

 private:
  size_t granted_;
  size_t made_ = 0;
  bool lasts_;
  bool wasReached_ = false;
};

}  // namespace ferrule::test
