#pragma once

#include <ferrule/export.hpp>

#include <chrono>
#include <cstddef>
#include <cstdint>
#include <string>

namespace ferrule {

/// While one lives, it is told of each step of the engines that its thread runs. A device is then waited for after each
/// step, so such a run is slower than another.
class FERRULE_API Profiler {
 public:
  using Clock = std::chrono::steady_clock;
  enum class Kind : uint8_t { kOperator, kDelegate, kTransfer };

  struct Step {
    Kind kind;
    std::string name;    ///< Of the node with its operator, the part, or the tensor.
    std::string device;  ///< Where it ran, or where the tensor went.
    std::string tactic;
    size_t bytes = 0;  ///< That a transfer copied: 0 where it shared them.
    Clock::time_point start;
    Clock::time_point end;
  };

  Profiler() noexcept;
  virtual ~Profiler();
  Profiler(const Profiler&) = delete;
  Profiler& operator=(const Profiler&) = delete;

  /// The calling thread's latest, or null.
  static Profiler* current() noexcept;

  /// Called when a step has ended, so an operator inside a delegated part comes before that part.
  virtual void record(Step step) = 0;

 private:
  Profiler* outer_;
};

}  // namespace ferrule
