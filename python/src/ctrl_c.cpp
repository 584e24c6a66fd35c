#include "ctrl_c.hpp"

#include <csignal>
#include <ctime>
#include <utility>

namespace ferrule::python {
namespace {

constinit Interrupter interrupter;
/// The interpreter's own, which `signal.signal` puts back each time that it is called.
constinit PyOS_sighandler_t pythonsHandler = nullptr;

void onCtrlC(int number) {
  pythonsHandler(number);
  interrupter.interrupt();
}

bool listenForCtrlC() {
  if (gettid() != getpid()) return false;
  const auto signal = nanobind::module_::import_("_signal");
  if (!signal.attr("getsignal")(SIGINT).is(signal.attr("default_int_handler"))) return false;
  struct sigaction action{};
  sigaction(SIGINT, nullptr, &action);
  const bool isFunction =
      (action.sa_flags & SA_SIGINFO) == 0 && action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN;
  if (pythonsHandler == nullptr && isFunction) pythonsHandler = action.sa_handler;
  // A library that has put its handler before this one passes the signal on.
  if (isFunction && std::exchange(action.sa_handler, onCtrlC) == pythonsHandler) sigaction(SIGINT, &action, nullptr);
  return true;
}

}  // namespace

Interrupter* ctrlC() {
  // A look at the handlers costs more than a small run, so there is one for each tick of the kernel's clock.
  thread_local std::pair<time_t, long> lastTick;
  thread_local bool isListening = false;
  timespec now{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  if (const std::pair tick(now.tv_sec, now.tv_nsec); std::exchange(lastTick, tick) != tick)
    isListening = listenForCtrlC();
  return isListening ? &interrupter : nullptr;
}

}  // namespace ferrule::python
