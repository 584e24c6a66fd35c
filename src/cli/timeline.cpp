#include "cli/timeline.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <tuple>

#include "cli/report.hpp"
#include "core/files.hpp"

namespace ferrule::cli {

const char* kindName(Profiler::Kind kind) {
  return std::array{"operator", "delegate", "transfer"}[static_cast<size_t>(kind)];
}

void Timeline::profile(const std::function<void()>& run) {
  const size_t first = steps_.size();
  const Clock::time_point start = Clock::now();
  run();
  runs_.push_back({start, Clock::now(), steps_.size()});
  std::ranges::sort(std::span(steps_).subspan(first),
                    [](const Step& a, const Step& b) { return std::tie(a.start, b.end) < std::tie(b.start, a.end); });
}

std::vector<StepTime> Timeline::summary() const {
  std::vector<StepTime> rows;
  std::vector<std::vector<double>> secondsByRun;
  std::map<std::tuple<Kind, std::string_view, std::string_view>, size_t> rowOf;
  const Step* part = nullptr;
  for (size_t index = 0, run = 0; index < steps_.size(); ++index) {
    while (index >= runs_[run].stepsEnd) ++run;
    const Step& step = steps_[index];
    if (part != nullptr && step.end > part->end) part = nullptr;
    const auto [entry, isNew] = rowOf.try_emplace({step.kind, step.name, step.device}, rows.size());
    if (isNew) {
      rows.push_back({step, part != nullptr ? part->name : ""});
      secondsByRun.emplace_back(runs_.size());
    }
    ++rows[entry->second].callsPerRun;
    secondsByRun[entry->second][run] += std::chrono::duration<double>(step.end - step.start).count();
    if (step.kind == Kind::kDelegate) part = &step;
  }
  for (size_t row = 0; row < rows.size(); ++row) {
    std::ranges::sort(secondsByRun[row]);
    rows[row].seconds = secondsByRun[row][runs_.size() / 2];
    rows[row].callsPerRun /= static_cast<double>(runs_.size());
  }
  return rows;
}

void Timeline::writeTrace(const std::filesystem::path& path) const {
  std::string text =
      R"({"displayTimeUnit":"ns","traceEvents":[{"name":"process_name","ph":"M","pid":1,"args":{"name":"ferrule bench"}})";
  const auto add = [&](const std::string& name, const char* category, const auto& span, const Json& args) {
    const auto micro = [](Clock::duration time) { return std::chrono::duration<double, std::micro>(time).count(); };
    const Json event{{"name", name},
                     {"cat", category},
                     {"ph", "X"},
                     {"ts", micro(span.start - runs_[0].start)},
                     {"dur", micro(span.end - span.start)},
                     {"pid", 1},
                     {"tid", 1},
                     {"args", args}};
    text += ",\n" + event.dump(-1, ' ', false, Json::error_handler_t::replace);
  };
  for (size_t run = 0, index = 0; run < runs_.size(); ++run) {
    add("run", "run", runs_[run], {{"index", run}});
    for (; index < runs_[run].stepsEnd; ++index) {
      const Step& step = steps_[index];
      Json args{{"device", step.device}};
      if (step.kind == Kind::kOperator) args["tactic"] = step.tactic;
      if (step.kind == Kind::kTransfer) args["bytes"] = step.bytes;
      add(step.name, kindName(step.kind), step, args);
    }
  }
  text += "]}\n";
  detail::writeFileAtomically(path, {detail::bytesOf(text)});
}

}  // namespace ferrule::cli
