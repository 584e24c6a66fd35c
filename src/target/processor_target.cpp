#include "target/processor_target.hpp"

#include <algorithm>
#include <map>

#include "core/fail.hpp"
#include "core/processor.hpp"

namespace ferrule::detail {
namespace {

template <class T>
T valueIn(const TargetConfig& config, const char* key) {
  const auto found = config.find(key);
  return found != config.end() ? std::get<T>(found->second) : T();
}

std::string instructionSetOf(const std::string& triple) {
  std::string first = triple.substr(0, triple.find('-'));
  if (first == "x86_64" || first == "amd64") return "x86_64";
  if (first == "aarch64" || first == "arm64") return "aarch64";
  if ((first.starts_with("arm") || first.starts_with("thumb")) && first.find("eb") == std::string::npos) return "arm";
  if (first == "riscv64" || first == "riscv32") return first;
  fail(ErrorCode::kInvalidArgument, R"(key "mtriple" must start with x86_64, aarch64, arm, thumb or riscv, not {:?})",
       triple);
}

/// microTVM's configs name a core alone.
std::string tripleOf(const TargetConfig& config) {
  const auto cpu = valueIn<std::string>(config, "mcpu");
  if (config.contains("mtriple")) return valueIn<std::string>(config, "mtriple");
  if (cpu.starts_with("cortex-m") || cpu.starts_with("cortex-r")) return "arm-none-eabi";
  if (cpu.starts_with("cortex-") || cpu.starts_with("neoverse-")) return "aarch64-linux-gnu";
  const bool isSpecific = !cpu.empty() || config.contains("march") || config.contains("mattr");
  return isSpecific ? std::string(hostInstructionSet()) + "-linux-gnu" : "";
}

}  // namespace

ProcessorTarget::ProcessorTarget(const TargetConfig& config) {
  const std::string triple = tripleOf(config);
  if (triple.empty()) return;
  const auto mentions = [&](const char* part) { return triple.find(part) != std::string::npos; };
  instructionSet_ = instructionSetOf(triple);
  isBareMetal_ = !mentions("linux") && (mentions("-none") || mentions("-eabi") || mentions("-elf"));
  system_ = mentions("android") ? "linux-android"
            : mentions("musl")  ? "linux-musl"
            : mentions("apple") ? "apple-darwin"
            : mentions("-w")    ? "w64-mingw32"
                                : "linux-gnu";

  const auto attributes = valueIn<std::vector<std::string>>(config, "mattr");
  for (const std::string& attribute : attributes) {
    if (attribute.size() < 2 || (attribute[0] != '+' && attribute[0] != '-'))
      fail(ErrorCode::kInvalidArgument, R"(each of "mattr" must be like "+avx2" or "-avx2", not {:?})", attribute);
    const std::string name = attribute.substr(1);
    std::erase(features_, name);
    const bool isKnown = std::ranges::count(knownFeatures(), name, &ProcessorFeature::name) != 0;
    if (attribute[0] == '+' && isKnown && instructionSet_ != "arm") features_.push_back(name);
  }

  auto cpu = valueIn<std::string>(config, "mcpu");
  if (cpu == "generic") cpu.clear();
  const auto architecture = valueIn<std::string>(config, "march");
  const auto add = [&](const char* flag, const std::string& value) {
    if (!value.empty()) flags_.push_back(flag + value);
  };
  if (instructionSet_ == "x86_64") {
    add("-march=", cpu.empty() ? architecture : cpu);
    for (const std::string& attribute : attributes) add(attribute[0] == '+' ? "-m" : "-mno-", attribute.substr(1));
  } else if (instructionSet_ == "aarch64") {
    addArmFlags(cpu, architecture, attributes);
  } else {
    add("-mcpu=", cpu);
    add("-march=", architecture);
    add("-mabi=", valueIn<std::string>(config, "mabi"));
  }

  const auto floats = valueIn<std::string>(config, "mfloat-abi");
  if (!floats.empty() && floats != "soft" && floats != "softfp" && floats != "hard")
    fail(ErrorCode::kInvalidArgument, R"(key "mfloat-abi" must be "soft", "softfp" or "hard", not {:?})", floats);
  if (instructionSet_ != "arm") return;
  if (isBareMetal_) flags_.emplace_back("-mthumb");
  if (std::ranges::count(attributes, "+neon") != 0) flags_.emplace_back("-mfpu=neon");
  add("-mfloat-abi=", floats.empty() && triple.ends_with("hf") ? "hard" : floats);
}

/// GCC takes AArch64's features as suffixes of the core or the architecture, some under other names.
void ProcessorTarget::addArmFlags(const std::string& cpu, std::string architecture,
                                  const std::vector<std::string>& attributes) {
  const std::map<std::string, std::string> renamed{
      {"neon", "simd"}, {"fullfp16", "fp16"}, {"rdm", "rdma"}, {"fp-armv8", "fp"}};
  std::string suffixes;
  for (const std::string& attribute : attributes) {
    const std::string name = attribute.substr(1);
    if (name.starts_with('v') && name.ends_with('a')) {
      architecture = "arm" + name.substr(0, name.size() - 1) + "-a";
    } else {
      suffixes += (attribute[0] == '+' ? "+" : "+no") + (renamed.contains(name) ? renamed.at(name) : name);
    }
  }
  flags_.push_back((cpu.empty() ? "-march=" + (architecture.empty() ? "armv8-a" : architecture) : "-mcpu=" + cpu) +
                   suffixes);
}

std::string ProcessorTarget::toolPrefix() const {
  if (isBareMetal_) {
    return instructionSet_ == "arm"               ? "arm-none-eabi-"
           : instructionSet_.starts_with("riscv") ? "riscv64-unknown-elf-"
                                                  : instructionSet_ + "-none-elf-";
  }
  if (instructionSet_.empty() || (instructionSet_ == hostInstructionSet() && system_ == "linux-gnu")) return "";
  return instructionSet_ + "-" + system_ + (instructionSet_ == "arm" ? "eabihf-" : "-");
}

}  // namespace ferrule::detail
