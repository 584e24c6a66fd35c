#pragma once

#include <ferrule/export.hpp>
#include <ferrule/target.hpp>

#include <string>
#include <vector>

namespace ferrule::detail {

/// What a CPU target's keys, which are LLVM's, mean to GCC.
class FERRULE_API ProcessorTarget {
 public:
  /// Throws for a triple of an unknown instruction set, and for a malformed attribute.
  explicit ProcessorTarget(const TargetConfig& config);

  /// As `hostInstructionSet` names it; empty for a target that is any processor.
  const std::string& instructionSet() const { return instructionSet_; }
  bool isBareMetal() const { return isBareMetal_; }
  /// The known features that "mattr" turns on.
  const std::vector<std::string>& features() const { return features_; }

  /// What the names of its GNU tools start with, as "arm-none-eabi-"; empty for this machine's own.
  std::string toolPrefix() const;
  const std::vector<std::string>& flags() const { return flags_; }

 private:
  void addArmFlags(const std::string& cpu, std::string architecture, const std::vector<std::string>& attributes);

  std::string instructionSet_;
  bool isBareMetal_ = false;
  std::string system_;
  std::vector<std::string> features_;
  std::vector<std::string> flags_;
};

}  // namespace ferrule::detail
