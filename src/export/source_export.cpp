#include <elf.h>
#include <fmt/ranges.h>
#include <ferrule/source_export.hpp>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cstring>

#include "codegen/c_text.hpp"
#include "core/fail.hpp"
#include "engine/loaded_engine.hpp"
#include "export/model_sources.hpp"
#include "export/registered_code.hpp"

namespace ferrule {
namespace {

using namespace detail;
namespace fs = std::filesystem;

const format::TargetT& chooseTarget(const format::EngineT& description, const std::string& wanted) {
  std::vector<std::string> names;
  for (const auto& target : description.targets) {
    if (wanted.empty() ? target->freestanding : target->name == (wanted == "host" ? "cpu://" : wanted)) return *target;
    names.push_back(target->name);
  }
  if (wanted.empty()) return *description.targets[0];
  fail(ErrorCode::kNotFound, "it has no target {:?}; it has {}", wanted, fmt::join(names, ", "));
}

struct Footprint {
  int64_t stored = 0;
  int64_t writable = 0;
};

template <class Header, class Section>
Footprint footprintOf(ByteView elf) {
  Header header{};
  std::memcpy(&header, elf.data(), sizeof header);
  Footprint footprint;
  for (size_t i = 0; i < header.e_shnum; ++i) {
    Section section{};
    std::memcpy(&section, elf.data() + header.e_shoff + i * sizeof section, sizeof section);
    if ((section.sh_flags & SHF_ALLOC) == 0) continue;
    if (section.sh_type != SHT_NOBITS) footprint.stored += section.sh_size;
    if ((section.sh_flags & SHF_WRITE) != 0) footprint.writable += section.sh_size;
  }
  return footprint;
}

/// Links the sources, with no weights, into a program that starts at the model.
Footprint measure(SourceFiles files, const Toolchain& toolchain, const std::string& name) {
  const TemporaryFolder folder;
  files[name + "_weights.c"] = weightsSource("", name);
  writeFiles(folder.path(), files);
  std::vector<std::string> arguments = cpuKernelFlags();
  arguments.insert(arguments.end(), exportFlags().begin(), exportFlags().end());
  for (const auto& [path, text] : files) {
    if (path.extension() == ".c" || path.extension() == ".cpp")
      arguments.insert(arguments.end(), {"-x", path.extension() == ".c" ? "c" : "c++", folder.path() / path});
  }
  const fs::path program = folder.path() / "program";
  arguments.insert(arguments.end(),
                   {"-nostdlib", "-lm", "-lc", "-lgcc", "-Wl,--gc-sections", "-Wl,-e," + name + "_run", "-o", program});
  toolchain.run(arguments);
  const Blob elf = InputFile(program).readAll();
  return textOf(elf.view())[EI_CLASS] == ELFCLASS32 ? footprintOf<Elf32_Ehdr, Elf32_Shdr>(elf.view())
                                                    : footprintOf<Elf64_Ehdr, Elf64_Shdr>(elf.view());
}

void requireRoom(const Target& target, const char* key, const char* what, int64_t needed) {
  const int64_t room = target.get<int64_t>(key).value_or(INT64_MAX);
  if (needed > room)
    fail(ErrorCode::kInvalidArgument, "it needs {} bytes of {}, and {} has {}", needed, what, target.name(), room);
}

void requireOurs(const fs::path& path) {
  if (!fs::exists(path)) return;
  const InputFile file(path);
  if (textOf(file.readStart(64).view()).find(kExportMark) == std::string_view::npos)
    fail(ErrorCode::kIo, "it would overwrite {}, which is no export; choose another folder or name", path.string());
}

ExportReport exportFile(const EngineFile& file, const fs::path& folder, const ExportOptions& options) {
  const std::string name = options.name.empty() ? "model" : options.name;
  if (name != cIdentifier(name))
    fail(ErrorCode::kInvalidArgument,
         "the name must be a letter and up to 63 letters, digits and underscores, not {:?}", name);
  const format::TargetT& chosen = chooseTarget(file.description(), options.target);
  const format::TargetT stored =
      options.allowCode ? chosen : withRegisteredCode(file, chosen, *makeRegistry(options.runtime));
  const Target whole = Target::exactly(configFromJson(stored.config));
  const Target target = whole.kind() == "cpu" ? whole : whole.host().value_or("cpu");
  const ProcessorTarget processor(target.config());
  const StaticPlan plan = makeStaticPlan(file, stored);
  SourceFiles files = modelSources(plan, stored, processor, name);

  ExportReport report{.target = stored.name, .weightBytes = std::ssize(plan.weights), .arenaBytes = plan.arenaBytes};
  for (const auto* specs : {&plan.inputs, &plan.outputs}) {
    for (const TensorSpec& spec : *specs) report.inputOutputBytes += byteSizeOf(spec.type, *spec.shape);
  }
  std::optional<Toolchain> toolchain;
  try {
    toolchain.emplace(processor);
  } catch (const Error& error) {
    report.whyNotCompiled = error.what();
  }
  if (toolchain) {
    const Footprint footprint = measure(files, *toolchain, name);
    report.codeBytes = footprint.stored;
    report.variableBytes = std::max<int64_t>(footprint.writable - plan.arenaBytes, 0);
  }
  requireRoom(target, "flash_bytes", "flash", report.flashBytes());
  requireRoom(target, "ram_bytes", "RAM", report.ramBytes());

  files[name + "_weights.c"] = weightsSource(plan.weights, name);
  for (const auto& [path, text] : files) {
    if (!path.has_parent_path()) requireOurs(folder / path);
  }
  writeFiles(folder, files);
  for (const auto& [path, text] : files) report.files.push_back(path);
  return report;
}

}  // namespace

ExportReport exportSources(std::span<const std::byte> engine, const fs::path& folder,
                           const ExportOptions& options) try {
  return exportFile(EngineFile(Blob::copyOf(engine)), folder, options);
} catch (...) {
  rethrowWith(ErrorCode::kInvalidEngine, "cannot export the engine");
}

ExportReport exportSources(const fs::path& engine, const fs::path& folder, const ExportOptions& options) try {
  return exportFile(EngineFile::read(engine), folder, options);
} catch (...) {
  rethrowWith(ErrorCode::kInvalidEngine, "cannot export " + engine.string());
}

std::string toJson(const ExportReport& report) {
  using Json = nlohmann::ordered_json;
  const Json json{{"target", report.target},
                  {"files", report.files},
                  {"flash_bytes", report.flashBytes()},
                  {"weight_bytes", report.weightBytes},
                  {"code_bytes", report.codeBytes ? Json(*report.codeBytes) : Json()},
                  {"ram_bytes", report.ramBytes()},
                  {"arena_bytes", report.arenaBytes},
                  {"variable_bytes", report.variableBytes},
                  {"input_output_bytes", report.inputOutputBytes}};
  return json.dump(-1, ' ', false, Json::error_handler_t::replace);
}

}  // namespace ferrule
