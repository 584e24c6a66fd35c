/// Turns an engine into freestanding sources: see docs/bare-metal.md. Link `Ferrule::builder`. Failures throw `Error`.
#pragma once

#include <ferrule/engine.hpp>
#include <ferrule/export.hpp>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace ferrule {

struct ExportOptions {
  /// What its files and functions start with; by default "model".
  std::string name = {};
  /// The name of one of the engine's targets. By default the first freestanding one, or else the first.
  std::string target = {};
  /// Its plugins and its registry give the operators, whose kernels and formulas are exported.
  RuntimeOptions runtime = {};
  /// Whether to export the kernels and formulas in the file instead, which are then compiled.
  bool allowCode = false;
};

struct ExportReport {
  int64_t flashBytes() const { return weightBytes + codeBytes.value_or(0); }
  /// Without the stack.
  int64_t ramBytes() const { return arenaBytes + variableBytes + inputOutputBytes; }

  std::string target;
  std::vector<std::string> files;
  int64_t weightBytes = 0;
  /// With its tables and the library functions that it calls. Absent where the target's compiler is.
  std::optional<int64_t> codeBytes;
  std::string whyNotCompiled;
  int64_t arenaBytes = 0;
  int64_t variableBytes = 0;
  int64_t inputOutputBytes = 0;
};

/// Writes nothing if a node cannot be exported, the result exceeds the target's flash or RAM, or it would replace a
/// file that is no export.
FERRULE_API ExportReport exportSources(const std::filesystem::path& engine, const std::filesystem::path& folder,
                                       const ExportOptions& options = {});

/// From `Engine::bytes()`.
FERRULE_API ExportReport exportSources(std::span<const std::byte> engine, const std::filesystem::path& folder,
                                       const ExportOptions& options = {});

FERRULE_API std::string toJson(const ExportReport& report);

}  // namespace ferrule
