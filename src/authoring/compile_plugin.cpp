#include <ferrule/authoring.hpp>
#include <ferrule/transport.hpp>

#include <algorithm>
#include <atomic>
#include <future>
#include <set>

#include "codegen/cpu_module.hpp"
#include "codegen/embedded_module.hpp"
#include "codegen/toolchain.hpp"
#include "core/fail.hpp"
#include "core/files.hpp"

namespace ferrule {
namespace {

namespace fs = std::filesystem;
using namespace detail;
using Arguments = std::vector<std::string>;

bool isKernel(const fs::path& path) {
  return path.extension() == ".kernel";
}

std::set<fs::path> sourcesIn(const fs::path& folder) {
  if (!fs::is_directory(folder)) fail(ErrorCode::kIo, "it is no folder");
  const std::set<fs::path> extensions{".c", ".cc", ".cpp", ".cxx", ".kernel"};
  std::set<fs::path> sources;
  for (const auto& entry : fs::directory_iterator(folder)) {
    const bool isHidden = entry.path().filename().string().starts_with('.');
    if (!isHidden && extensions.contains(entry.path().extension()))
      sources.insert(fs::absolute(entry.path()).lexically_normal());
  }
  if (std::ranges::all_of(sources, isKernel))
    fail(ErrorCode::kInvalidArgument, "it has no C or C++ file; `ferrule new` writes a project");
  return sources;
}

/// Runs the commands on as many threads as there are cores, and gives what they printed.
std::string runAll(const Toolchain& toolchain, const std::vector<Arguments>& commands) {
  std::atomic<size_t> next = 0;
  const auto work = [&] {
    std::string printed;
    for (size_t index = 0; (index = next++) < commands.size();) printed += toolchain.run(commands[index]);
    return printed;
  };
  std::vector<std::future<std::string>> workers(
      std::clamp<size_t>(transport::hostDevice().threads(0).count, 1, commands.size()));
  for (auto& worker : workers) worker = std::async(std::launch::async, work);
  std::string printed;
  for (auto& worker : workers) printed += worker.get();
  return printed;
}

}  // namespace

fs::path installationPrefix() {
  return libraryFolder().parent_path();
}

// cmake/FerrulePlugin.cmake gives the reasons for these flags.
std::string compilePlugin(const fs::path& folder, const fs::path& library, const Arguments& flags) try {
  const std::set<fs::path> sources = sourcesIn(folder);
  const Toolchain toolchain{ProcessorTarget({})};
  const TemporaryFolder work;
  std::vector<Arguments> commands;
  const fs::path exports = libraryFolder() / "cmake/Ferrule/plugin.map";
  Arguments link{"-shared", "-Wl,--no-undefined", "-Xlinker", "--version-script=" + exports.string()};
  std::set<fs::path> read = sources;
  for (const fs::path& source : sources) {
    Arguments command =
        source.extension() == ".c" ? Arguments{"-x", "c"} : Arguments{"-std=c++20", "-fvisibility-inlines-hidden"};
    command.insert(command.end(), {"-O2", "-Wall", "-ffp-contract=off"});
    if (isKernel(source)) {
      std::set<fs::path> included;
      writeEmbeddedModule(readKernels(source, included), work.path());
      read.merge(included);
      command = cpuKernelFlags();
      command.emplace_back("-O3");
    }
    if (!toolchain.isClang()) command.emplace_back("-fno-gnu-unique");
    link.push_back(work.path() / source.filename() += ".o");
    command.insert(command.end(),
                   {"-fPIC", "-fvisibility=hidden", "-I", work.path(), "-I", installationPrefix() / "include", "-c",
                    isKernel(source) ? work.path() / source.filename() += ".cpp" : source, "-o", link.back()});
    command.insert(command.end(), flags.begin(), flags.end());
    commands.push_back(command);
  }
  std::error_code absent;
  if (std::ranges::any_of(read, [&](const fs::path& path) { return fs::equivalent(path, library, absent); }))
    fail(ErrorCode::kInvalidArgument, "the library would overwrite its source, {}", library.string());
  std::string printed = runAll(toolchain, commands);

  link.insert(link.end(), flags.begin(), flags.end());
  if (!toolchain.isClang()) link.push_back(libraryFolder() / "libferrule_libstdcxx.a");
  link.insert(link.end(), {"-o", work.path() / "plugin.so"});
  printed += toolchain.run(link);
  const Blob built = InputFile(work.path() / "plugin.so").readAll();
  if (textOf(built.view()).find("ferrulePluginLibrary") == std::string_view::npos)
    fail(ErrorCode::kPlugin,
         "nothing defines ferrulePluginLibrary; end one file with FERRULE_PLUGIN_LIBRARY(YourOperator)");
  writeFileAtomically(library, {built.view()});
  return printed;
} catch (...) {
  rethrowWith(ErrorCode::kCompilation, "cannot compile " + folder.string());
}

}  // namespace ferrule
