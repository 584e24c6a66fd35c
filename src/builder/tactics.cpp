#include "builder/tactics.hpp"

#include <fmt/ranges.h>
#include <ferrule/log.hpp>
#include <ferrule/transport.hpp>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <random>

#include "core/fail.hpp"
#include "execution/runner.hpp"

namespace ferrule::detail {
namespace {

using Seconds = std::chrono::duration<double>;

constexpr Seconds kTimePerTactic(0.02);
constexpr int kLeastRuns = 3;
constexpr int kMostRuns = 50;
/// A later tactic must win by this much, so that noise does not change the engine from build to build.
constexpr double kMargin = 0.9;

void checkShapes(const Match& match, const Plan& plan) {
  for (const KnownInputs& known : match.cases) {
    const PlanValues values = known.evaluate(plan);
    const std::string* broken = values.brokenRequirement();
    for (size_t i = 0; broken == nullptr && i < plan.outputs.size(); ++i) values.outputShape(i);
    if (broken == nullptr) continue;
    std::string shapes;
    for (size_t i = 0; i < known.dims.size(); ++i) {
      const std::vector<int64_t> dims = known.dims[i].value_or(std::vector<int64_t>());
      if (!dims.empty()) shapes += (shapes.empty() ? "; " : ", ") + plan.inputs[i].name + " is " + toString(dims);
    }
    fail(ErrorCode::kInvalidModel, "{}{}", *broken, shapes);
  }
}

/// Zeros, which are valid as indices; floats of 32 bits are from 0 to 1.
Tensor sampleOf(DataType type, const Shape& shape) {
  Tensor sample = Tensor::empty(type, shape);
  std::memset(sample.data(), 0, sample.byteSize());
  if (type != DataType::kFloat32) return sample;
  std::minstd_rand random(1);
  std::generate_n(sample.data<float>(), sample.count(),
                  [&] { return std::uniform_real_distribution<float>()(random); });
  return sample;
}

/// The inputs that are no constants, at the typical shape; absent where one is not known.
std::optional<std::vector<Tensor>> sampleInputs(const Match& match, const Plan& plan, const transport::Device& device) {
  const KnownInputs& typical = match.cases.back();
  std::vector<Tensor> samples;
  for (size_t i = 0; i < plan.inputs.size(); ++i) {
    if (plan.inputs[i].type == 0 || typical.constants[i]) continue;
    const Dims& dims = typical.dims[i];
    if (plan.inputs[i].scalar_type != 0 || !dims || std::ranges::count(*dims, -1) > 0) return std::nullopt;
    samples.push_back(sampleOf(fromOnnx(plan.inputs[i].type), Shape(*dims)).copyTo(device.info().uri));
  }
  return samples;
}

Seconds timeRuns(const Program& program, const std::vector<Tensor>& inputs) {
  Runner runner(program);
  std::vector<Tensor> buffers(program.flow.outputs.size());
  runner.run(inputs, {}, buffers, nullptr);
  std::vector<Tensor> results = buffers;
  Seconds best = Seconds::max();
  Seconds total{};
  for (int run = 0; run < kMostRuns && (run < kLeastRuns || total < kTimePerTactic); ++run) {
    const auto start = std::chrono::steady_clock::now();
    runner.run(inputs, buffers, results, nullptr);
    const Seconds took = std::chrono::steady_clock::now() - start;
    best = std::min(best, took);
    total += took;
  }
  return best;
}

std::vector<size_t> withinLimits(const Match& match, const PlanWithCode& definition, const Side& side) {
  std::vector<size_t> eligible;
  std::exception_ptr firstFailure;
  for (const size_t tactic : definition.tacticsFor(side.machine())) {
    // A portable kernel is no match for code that was written for the CPU, and could take long to prove it.
    const auto isPortable = [&](size_t index) { return definition.plan.tactics[index].scheme.empty(); };
    if (side.machine().isCpu() && isPortable(tactic) && !eligible.empty() && !isPortable(eligible[0])) break;
    try {
      for (const KnownInputs& known : match.cases) {
        const PlanValues values = known.evaluate(definition.plan);
        for (const auto& launch : definition.plan.tactics[tactic].launches) values.geometry(launch, side.limits());
      }
      eligible.push_back(tactic);
    } catch (const Error&) {
      if (!firstFailure) firstFailure = std::current_exception();
    }
  }
  if (eligible.empty()) std::rethrow_exception(firstFailure);
  return eligible;
}

/// All that the timings of a node's tactics depend on, as lines of text.
std::string describeRace(const Match& match, const std::vector<size_t>& tactics, const transport::TransportInfo& device,
                         int threads) {
  const auto hash = std::hash<std::string_view>();
  const Creator& creator = *match.instance->creator();
  const PlanWithCode& definition = match.definition.value();
  std::error_code absent;
  std::string text =
      fmt::format("{:?} {:?} {:?}\n{:?} {} {}\n{:?} {:?} {:?} {}\n", creator.nameSpace, creator.name, creator.version,
                  creator.library, std::filesystem::file_size(creator.library, absent),
                  std::filesystem::last_write_time(creator.library, absent).time_since_epoch().count(), device.uri,
                  device.name, device.architecture, transport::hostDevice().threads(threads).count);
  for (const size_t tactic : tactics) {
    const auto code =
        definition.code[tactic].module != nullptr ? definition.kernelCode(tactic) : transport::KernelCode();
    text +=
        fmt::format("{:?} {:x}\n", definition.plan.tactics[tactic].name, hash(code.source + code.ptx + code.binary));
  }
  flatbuffers::FlatBufferBuilder plan;
  plan.Finish(format::Plan::Pack(plan, &definition.plan));
  text += fmt::format("{:x}\n", hash({reinterpret_cast<const char*>(plan.GetBufferPointer()), plan.GetSize()}));
  for (const auto& [name, value] : match.instance->fields())
    text += std::visit([&](const auto& held) { return fmt::format("{:?} {}\n", name, held); }, value);
  const KnownInputs& typical = match.cases.back();
  for (size_t i = 0; i < typical.dims.size(); ++i) {
    // A few numbers may be sizes or thresholds. More are weights, whose values change no time.
    const Tensor& constant = typical.constants[i];
    const bool isSetting = constant && constant.count() <= FERRULE_MAX_RANK;
    text += fmt::format("{} {} {:x}\n", typical.dims[i].value_or(std::vector<int64_t>{-1}), static_cast<bool>(constant),
                        isSetting ? hash({constant.data<char>(), constant.byteSize()}) : 0);
  }
  return text;
}

}  // namespace

size_t TacticChooser::choose(const std::string& label, const Match& match, const Side& side) {
  const PlanWithCode& definition = match.definition.value();
  checkShapes(match, definition.plan);
  const std::vector<size_t> eligible = withinLimits(match, definition, side);
  if (eligible.size() == 1 || side.device() == nullptr) return eligible[0];
  transport::Device& device = *side.device();
  const std::string race = describeRace(match, eligible, device.info(), threads_);
  const std::optional<std::string> winner = cache_.winnerOf(race);
  for (const size_t tactic : eligible) {
    if (definition.plan.tactics[tactic].name == winner) return tactic;
  }
  const auto inputs = sampleInputs(match, definition.plan, device);
  if (!inputs) return eligible[0];

  std::vector<Tensor> constants = match.cases.back().constants;
  constants.resize(definition.plan.inputs.size());
  const auto instance = std::make_shared<Instance>(match.instance->creator(), match.instance->fields(), constants);
  instance->prepare(definition.plan, device.info().device);
  size_t fastest = eligible[0];
  Seconds best = Seconds::max();
  for (const size_t tactic : eligible) {
    const std::string& name = definition.plan.tactics[tactic].name;
    const auto op = std::make_shared<BoundOperator>(label, instance, Signature{match.signature}, name, device);
    try {
      const Seconds took = timeRuns(*Program::single(op, constants, threads_), *inputs);
      log(LogLevel::kInfo, fmt::format("{}: tactic {} takes {:.1f} us", label, name, took.count() * 1e6));
      if (took < best * kMargin) std::tie(fastest, best) = std::pair(tactic, took);
    } catch (const Error& error) {
      log(LogLevel::kInfo, fmt::format("tactic {} fails on made-up inputs: {}", name, error.what()));
    }
  }
  // Nothing would tell a later build that a program's own functions have changed.
  const bool isInProgram = match.instance->creator()->library.empty() &&
                           std::ranges::any_of(definition.plan.tactics, &format::TacticT::native);
  cache_.remember(race, definition.plan.tactics[fastest].name, !isInProgram);
  return fastest;
}

}  // namespace ferrule::detail
