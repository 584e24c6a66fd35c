#include "builder/build_target.hpp"

#include <fmt/format.h>
#include <ferrule/error.hpp>
#include <ferrule/log.hpp>
#include <ferrule/transport.hpp>

#include <algorithm>
#include <utility>

#include "binding/target_choice.hpp"
#include "core/processor.hpp"

namespace ferrule::detail {
namespace {

constexpr transport::LaunchLimits kAnyDevice{
    {INT32_MAX, INT32_MAX, INT32_MAX}, {INT32_MAX, INT32_MAX, INT32_MAX}, INT32_MAX, INT32_MAX};
/// Those of every GPU since sm_30.
constexpr transport::LaunchLimits kAnyCudaDevice{{INT32_MAX, 65535, 65535}, {1024, 1024, 64}, 1024, INT32_MAX};

format::Limits limitsOf(const Target& target) {
  const auto limit = [&](const char* key) { return target.get<int64_t>(key).value_or(INT64_MAX); };
  return {std::min(limit("max_threads_per_block"), limit("max_num_threads")), limit("max_shared_memory_per_block")};
}

bool isThisProcessor(const Target& target) {
  if (target.kind() != "cpu" || target.text("uri").empty()) return false;
  const ProcessorTarget own(Target::detect().config());
  const ProcessorTarget given(target.config());
  return given.instructionSet() == own.instructionSet() && given.flags() == own.flags();
}

/// An engine for "host" runs on any processor: its CPU code is the plugins' own, which chooses its instructions itself.
Target withoutThisProcessor(const Target& target) {
  TargetConfig config = target.config();
  if (isThisProcessor(target)) {
    for (const char* key : {"mtriple", "mattr", "num-cores"}) config.erase(key);
  }
  return Target::exactly(config);
}

std::string uriOf(const std::optional<Target>& target) {
  if (!target || target->kind() == "cpu") return "cpu://";
  return target->text("uri").empty() ? target->kind() + "://*" : target->text("uri");
}

}  // namespace

Side::Side(const std::optional<Target>& target, bool isFreestanding)
    : name_(target ? target->name() : "cpu://"),
      machine_(uriOf(target), target ? target->text("arch") : "", {}),
      limits_(machine_.isCpu()            ? transport::hostDevice().info().limits
              : machine_.scheme == "cuda" ? kAnyCudaDevice
                                          : kAnyDevice),
      isDetected_(target && !target->text("uri").empty()) {
  machine_.isFreestanding = isFreestanding;
  if (!target) {
    device_ = transport::hostDevice().shared_from_this();
    return;
  }
  if (machine_.isCpu()) setUpProcessor(*target);
  findDevice(*target);
  if (device_ && isDetected_) limits_ = device_->info().limits;
  limits_ = tighten(limits_, limitsOf(*target));
}

void Side::setUpProcessor(const Target& target) {
  const ProcessorTarget processor(target.config());
  instructionSet_ = processor.instructionSet() + (processor.isBareMetal() ? " without an operating system" : "");
  machine_.features = instructionSet_.empty() && isDetected_ ? hostFeatures() : processor.features();
  if (instructionSet_.empty() || processor.isBareMetal()) return;
  findToolchain(processor);
  if (toolchain_) machine_.features = toolchain_->features();
}

void Side::findToolchain(const ProcessorTarget& processor) try {
  toolchain_.emplace(processor);
} catch (const Error& error) {
  absentCompiler_ = error.what();
}

void Side::findDevice(const Target& target) {
  format::TargetT stored;
  stored.device = machine_.uri;
  stored.model = target.text("model");
  describe(stored);
  const auto found = findDeviceFor(stored);
  if (!found) return;
  const transport::TransportInfo& info = found->info();
  const bool isAlike =
      machine_.isCpu() || (!machine_.architecture.empty() ? machine_.architecture.starts_with(info.architecture)
                                                          : info.name.find(stored.model) != std::string::npos);
  if (isAlike) device_ = found;
  if (isAlike && isDetected_ && machine_.architecture.empty()) machine_.architecture = info.architecture;
}

void Side::describe(format::TargetT& stored) const {
  if (!instructionSet_.empty()) {
    stored.processor = instructionSet_;
    stored.needs.insert(stored.needs.end(), machine_.features.begin(), machine_.features.end());
  }
  if (machine_.isCpu()) return;
  stored.architecture = machine_.architecture;
  if (machine_.meets(machine_.architecture) && !machine_.architecture.empty())
    stored.needs.push_back(machine_.architecture);
}

transport::KernelCode Side::compile(transport::KernelCode code, bool hasNoLibrary) {
  if (!machine_.isCpu()) {
    const bool wasCompiled = !code.binary.empty() || code.source.empty();
    code = isDetected_ && device_ && device_->info().architecture == machine_.architecture
               ? device_->compile(code)
               : machine_.plugin->compileAhead(code, machine_.architecture);
    if (machine_.scheme != "cuda") code.ptx.clear();
    if (!isDetected_ && !wasCompiled && code.binary.empty() && !machine_.architecture.empty()) {
      log(LogLevel::kWarning, fmt::format("for {}, {} has no cubin: that needs an NVRTC that knows {}", name_,
                                          code.name, machine_.architecture));
    }
    return code;
  }
  const bool isForAny = instructionSet_.empty();
  if (isForAny && hasNoLibrary && !toolchain_) findToolchain(ProcessorTarget({}));
  if (!absentCompiler_.empty()) {
    log(LogLevel::kWarning,
        fmt::format("for {}, the engine holds no compiled kernels, and will use its plugins' own: {}", name_,
                    std::exchange(absentCompiler_, "")));
  }
  if (!toolchain_ || code.source.empty() || (isForAny && !hasNoLibrary)) return {code.name, code.source};
  return {code.name, code.source, "", toolchain_->compileKernels(code),
          isForAny ? std::string(hostInstructionSet()) : instructionSet_};
}

BuildTarget::BuildTarget(const Target& target)
    : target_(withoutThisProcessor(target)),
      host_(target_.kind() == "cpu" ? target_ : target_.host(), target_.get<bool>("freestanding").value_or(false)) {
  if (target_.kind() != "cpu") device_.emplace(target_, isFreestanding());
}

std::unique_ptr<format::TargetT> BuildTarget::describe() {
  auto stored = std::make_unique<format::TargetT>();
  stored->device = main().machine().uri;
  stored->unified_memory = main().device() != nullptr && main().device()->info().hasUnifiedMemory;
  stored->name = target_.name();
  stored->config = toJson(target_.config());
  stored->model = hasDevice() ? target_.text("model") : "";
  stored->limits = limitsOf(target_);
  stored->freestanding = isFreestanding();
  host_.describe(*stored);
  if (device_) device_->describe(*stored);
  return stored;
}

}  // namespace ferrule::detail
