/// The commands behind `ferrule`. Each prints its report, and throws on failure.
#pragma once

#include <ferrule/authoring.hpp>
#include <ferrule/builder.hpp>
#include <ferrule/source_export.hpp>

#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace ferrule::cli {

struct BuildCommand {
  std::filesystem::path model;
  std::filesystem::path output;
  std::vector<std::string> targets;
  BuildOptions options;
};

struct RunCommand {
  std::filesystem::path file;
  std::vector<std::pair<std::string, std::filesystem::path>> inputs;
  std::filesystem::path output;
  LoadOptions options;
};

struct BenchCommand : RunCommand {
  std::map<std::string, ShapeRange> shapes;
  double seconds = 1;
  size_t runs = 0;  ///< In place of `seconds`.
  std::filesystem::path trace;
};

/// Loads an engine, or builds a model with `shapes`.
Engine openEngine(const RunCommand& command, const std::map<std::string, ShapeRange>& shapes = {});
Tensor readInput(const std::filesystem::path& path, const TensorSpec& spec);

void build(const BuildCommand& command, bool asJson);
void run(const RunCommand& command, bool asJson);
void bench(const BenchCommand& command, bool asJson);
void exportSources(const std::filesystem::path& engine, const std::filesystem::path& folder,
                   const ExportOptions& options, bool asJson);
/// Without a target it lists the tags, or with `detect` this machine's devices.
void targets(const std::string& target, bool detect, bool asJson);
void inspect(const std::filesystem::path& engine, bool asJson);
void plugins(const std::vector<std::filesystem::path>& libraries, bool asJson);
void newPlugin(const std::filesystem::path& folder, bool asJson);
void compile(const std::filesystem::path& folder, const std::filesystem::path& library,
             const std::vector<std::string>& flags, bool asJson);
void check(const std::filesystem::path& library, CheckOptions options, bool asJson);

}  // namespace ferrule::cli
