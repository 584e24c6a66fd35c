/// The steps of profiled runs, as a table and as a trace.
#pragma once

#include <ferrule/profiler.hpp>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

namespace ferrule::cli {

/// One node, part or transfer, over all the runs.
struct StepTime {
  Profiler::Step step;  ///< Its first.
  std::string part;     ///< The delegated part that it runs inside, if any.
  double callsPerRun = 0;
  double seconds = 0;  ///< The median of its time in each run.
};

const char* kindName(Profiler::Kind kind);

class Timeline final : public Profiler {
 public:
  void profile(const std::function<void()>& run);
  size_t runCount() const { return runs_.size(); }
  size_t stepCount() const { return steps_.size(); }

  /// In the order of their first start.
  std::vector<StepTime> summary() const;

  /// In the JSON of Chrome's trace events, which Perfetto opens.
  void writeTrace(const std::filesystem::path& path) const;

 private:
  struct Run {
    Clock::time_point start;
    Clock::time_point end;
    size_t stepsEnd;
  };

  void record(Step step) override { steps_.push_back(std::move(step)); }

  std::vector<Run> runs_;
  std::vector<Step> steps_;  ///< Those of a run by their start, once it has ended.
};

}  // namespace ferrule::cli
