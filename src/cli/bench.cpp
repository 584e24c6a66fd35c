#include <ferrule/log.hpp>

#include <algorithm>
#include <cmath>
#include <numeric>
#include <random>

#include "cli/commands.hpp"
#include "cli/report.hpp"
#include "cli/timeline.hpp"
#include "core/fail.hpp"
#include "core/numbers.hpp"

namespace ferrule::cli {
namespace {

using detail::fail;
using Clock = Profiler::Clock;

constexpr size_t kLeastRuns = 5;
constexpr size_t kMostRuns = 10'000'000;
constexpr size_t kMostProfiledRuns = 100;
constexpr size_t kMostProfiledSteps = 200'000;
constexpr size_t kMostStepsShown = 50;

double secondsSince(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

Shape typicalShape(const TensorSpec& spec) {
  if (spec.range) return spec.range->typical;
  if (!spec.shape || !spec.message.empty())
    fail(ErrorCode::kInvalidArgument, "input {:?} has no known shape; pass --shape or --input for it", spec.name);
  Shape shape = *spec.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = shape[axis] < 0 ? 1 : shape[axis];
  if (shape != *spec.shape) {
    log(LogLevel::kWarning, fmt::format("input {:?} is {}, and is timed at {}; --shape gives another", spec.name,
                                        toString(*spec.shape), toString(shape)));
  }
  return shape;
}

/// Floats from 0 to 1, and bytes as in an image. Other integers are 0, which is valid as an index.
Tensor generated(DataType type, const Shape& shape) {
  Tensor tensor = Tensor::empty(type, shape);
  std::minstd_rand random(1);
  const double most = isFloat(type) ? 1 : type == DataType::kUInt8 ? 255 : 0;
  for (size_t i = 0; i < tensor.count(); ++i) {
    detail::writeReal(static_cast<std::byte*>(tensor.data()) + i * sizeOf(type), type,
                      most * std::generate_canonical<double, 24>(random));
  }
  return tensor;
}

std::vector<Tensor> inputsFor(const Engine& engine, const BenchCommand& command) {
  const std::vector<TensorSpec>& specs = engine.inputs();
  std::vector<Tensor> inputs(specs.size());
  for (const auto& [name, path] : command.inputs) {
    const size_t index = engine.inputIndex(name);
    inputs[index] = readInput(path, specs[index]);
  }
  for (const auto& [name, range] : command.shapes) {
    const size_t index = engine.inputIndex(name);
    if (inputs[index]) fail(ErrorCode::kInvalidArgument, "input {:?} has both a file and a shape", name);
    inputs[index] = generated(specs[index].type, range.typical);
  }
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (!inputs[i]) inputs[i] = generated(specs[i].type, typicalShape(specs[i]));
  }
  return inputs;
}

/// Each run's seconds, sorted.
std::vector<double> timeRuns(const BenchCommand& command, const std::function<void()>& run) {
  for (const auto start = Clock::now(); command.runs == 0 && secondsSince(start) < command.seconds / 10;) run();
  std::vector<double> times;
  const auto start = Clock::now();
  while (command.runs != 0
             ? times.size() < command.runs
             : times.size() < kLeastRuns || (secondsSince(start) < command.seconds && times.size() < kMostRuns)) {
    const auto before = Clock::now();
    run();
    times.push_back(secondsSince(before));
  }
  std::ranges::sort(times);
  return times;
}

std::string timeText(double milliseconds) {
  return milliseconds < 0.9995  ? fmt::format("{:.3g} µs", milliseconds * 1e3)
         : milliseconds < 999.5 ? fmt::format("{:.3g} ms", milliseconds)
                                : fmt::format("{:.2f} s", milliseconds / 1e3);
}

/// Of many steps it shows the slowest, in their order.
void printSteps(const std::vector<StepTime>& rows) {
  std::vector<double> times;
  double total = 0;
  for (const StepTime& row : rows) {
    times.push_back(row.seconds);
    total += row.part.empty() ? row.seconds : 0;
  }
  std::ranges::sort(times, std::greater());
  const double least = times.size() > kMostStepsShown ? times[kMostStepsShown - 1] : 0;
  size_t shown = 0;
  for (const auto& [step, part, calls, seconds] : rows) {
    if (seconds < least || shown == kMostStepsShown) continue;
    ++shown;
    const std::string what = step.kind == Profiler::Kind::kOperator
                                 ? fmt::format("{}, tactic {}", step.name, step.tactic)
                             : step.kind == Profiler::Kind::kDelegate ? step.name + ", in the delegate"
                             : step.bytes != 0 ? fmt::format("copy {:?}, {} bytes", step.name, step.bytes)
                                               : fmt::format("share {:?}", step.name);
    fmt::println("{:>10} {:>5.1f}%  {}{}, {} {}{}", timeText(seconds * 1e3), total > 0 ? 100 * seconds / total : 0,
                 part.empty() ? "" : "  ", what, step.kind == Profiler::Kind::kTransfer ? "to" : "on", step.device,
                 calls != 1 ? fmt::format(", {:.4g} times", calls) : "");
  }
  if (shown < rows.size()) fmt::println("and {} quicker steps, which --json lists", rows.size() - shown);
}

Json stepsJson(const std::vector<StepTime>& rows) {
  Json steps = Json::array();
  for (const auto& [step, part, calls, seconds] : rows) {
    Json& entry = steps.emplace_back(Json{{"kind", kindName(step.kind)},
                                          {"name", step.name},
                                          {"device", step.device},
                                          {"calls", calls},
                                          {"milliseconds", seconds * 1e3}});
    if (step.kind == Profiler::Kind::kOperator) entry["tactic"] = step.tactic;
    if (step.kind == Profiler::Kind::kTransfer) entry["bytes"] = step.bytes;
    if (!part.empty()) entry["inside"] = part;
  }
  return steps;
}

}  // namespace

void bench(const BenchCommand& command, bool asJson) {
  if (std::error_code absent; std::filesystem::equivalent(command.file, command.trace, absent))
    fail(ErrorCode::kInvalidArgument, "the trace would overwrite {}", command.file.string());
  const Engine engine = openEngine(command, command.shapes);
  const std::vector<Tensor> inputs = inputsFor(engine, command);
  std::vector<Tensor> results(engine.outputs().size());
  Context context = engine.context();
  const auto run = [&] { context.run(inputs, {}, results); };

  auto start = Clock::now();
  run();
  const double first = secondsSince(start);
  const std::vector<double> times = timeRuns(command, run);
  const auto count = static_cast<double>(times.size());
  const double mean = std::reduce(times.begin(), times.end()) / count;
  const auto percentile = [&](double share) { return times[static_cast<size_t>(std::ceil(share * count)) - 1] * 1e3; };
  const Json latency{{"min", times.front() * 1e3}, {"p50", percentile(0.5)},    {"p90", percentile(0.9)},
                     {"p99", percentile(0.99)},    {"max", times.back() * 1e3}, {"mean", mean * 1e3}};

  Timeline timeline;
  start = Clock::now();
  do {
    timeline.profile(run);
  } while (timeline.runCount() < std::min(kMostProfiledRuns, times.size()) &&
           timeline.stepCount() < kMostProfiledSteps && secondsSince(start) < command.seconds / 2);
  if (!command.trace.empty()) timeline.writeTrace(command.trace);

  Json specs = Json::array();
  for (size_t i = 0; i < inputs.size(); ++i) {
    const TensorSpec spec{engine.inputs()[i].name, inputs[i].type(), inputs[i].shape()};
    specs.push_back(toJson(spec));
    if (!asJson) fmt::println("input {}", describe(spec));
  }
  if (asJson) {
    return printJson({{"device", engine.device()},
                      {"inputs", specs},
                      {"runs", times.size()},
                      {"first_run_ms", first * 1e3},
                      {"latency_ms", latency},
                      {"runs_per_second", 1 / mean},
                      {"memory_bytes", context.memoryBytes()},
                      {"profiled_runs", timeline.runCount()},
                      {"steps", stepsJson(timeline.summary())}});
  }
  fmt::println("{} runs on {}, {:.{}f} a second; the first took {}", times.size(), engine.device(), 1 / mean,
               mean < 0.01 ? 0 : 2, timeText(first * 1e3));
  std::string line;
  for (const auto& [name, value] : latency.items()) line += fmt::format("  {} {}", name, timeText(value));
  fmt::println("latency{}\n\nthe median of each step in {} further runs:", line, timeline.runCount());
  printSteps(timeline.summary());
}

}  // namespace ferrule::cli
