/// Giving up and taking the GIL, in ways that a daemon thread survives.
#pragma once

#include <cxxabi.h>
#include <nanobind/nanobind.h>
#include <unistd.h>

namespace ferrule::python {

/// Before 3.14, an interpreter that is ending cancels a thread that asks for the GIL, and a cancellation that meets a
/// destructor aborts the process. So the thread sleeps until the process is gone, as it does from 3.14 on.
template <class Take>
auto takeGil(const Take& take) noexcept {
  try {
    return take();
  } catch (const abi::__forced_unwind&) {
    while (true) pause();
  }
}

class GilReleased {
 public:
  GilReleased() = default;
  ~GilReleased() {
    takeGil([this] { PyEval_RestoreThread(state_); });
  }
  GilReleased(const GilReleased&) = delete;
  GilReleased& operator=(const GilReleased&) = delete;

 private:
  PyThreadState* state_ = PyEval_SaveThread();
};

class GilHeld {
 public:
  GilHeld() = default;
  ~GilHeld() { PyGILState_Release(state_); }
  GilHeld(const GilHeld&) = delete;
  GilHeld& operator=(const GilHeld&) = delete;

 private:
  PyGILState_STATE state_ = takeGil(PyGILState_Ensure);
};

template <class Body>
auto withoutGil(const Body& body) {
  const GilReleased released;
  return body();
}

}  // namespace ferrule::python
