/// What this machine's processor can execute.
#pragma once

#include <ferrule/export.hpp>

#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ferrule::detail {

struct ProcessorFeature {
  std::string_view name;   ///< As LLVM spells it.
  std::string_view macro;  ///< What a compiler defines where it may use the feature.
};

/// The features of x86-64 and AArch64 that a compiler uses unasked, or that a tactic is likely to need.
FERRULE_API std::span<const ProcessorFeature> knownFeatures();

/// "x86_64", "aarch64", "arm" or "riscv64".
FERRULE_API std::string_view hostInstructionSet();

/// Those of the known features that this processor has.
FERRULE_API const std::vector<std::string>& hostFeatures();

}  // namespace ferrule::detail
