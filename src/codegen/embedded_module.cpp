#include "codegen/embedded_module.hpp"

#include <fmt/format.h>
#include <ferrule/transport.hpp>

#include <cctype>
#include <sstream>
#include <utility>

#include "codegen/c_text.hpp"
#include "codegen/cpu_module.hpp"
#include "codegen/toolchain.hpp"
#include "core/files.hpp"

namespace ferrule::detail {
namespace {

namespace fs = std::filesystem;

std::string moduleVariableOf(const fs::path& path) {
  std::string variable = "k";
  const std::string name = path.filename();
  bool startsWord = true;
  for (const unsigned char c : name.substr(0, name.find('.'))) {
    const bool isKept = c < 128 && std::isalnum(c) != 0;
    if (isKept) variable += static_cast<char>(startsWord ? std::toupper(c) : c);
    startsWord = !isKept;
  }
  return variable + "Kernels";
}

}  // namespace

std::string expandIncludes(const fs::path& path, std::set<fs::path>& seen) {
  if (!seen.insert(fs::weakly_canonical(path)).second) return "";
  const Blob bytes = InputFile(path).readAll();
  std::string_view whole = textOf(bytes.view());
  if (whole.starts_with("\xEF\xBB\xBF")) whole.remove_prefix(3);
  const auto mark = [&](int line) { return fmt::format("#line {} {:?}\n", line, path.filename().string()); };

  std::istringstream lines{std::string(whole)};
  std::string text = mark(1);
  int number = 1;
  for (std::string line; std::getline(lines, line); ++number) {
    constexpr std::string_view kInclude = "#include \"";
    if (line.starts_with(kInclude)) {
      const std::string name = line.substr(kInclude.size(), line.find('"', kInclude.size()) - kInclude.size());
      text += expandIncludes(path.parent_path() / name, seen) + mark(number + 1);
    } else {
      text += line.starts_with("#include <ferrule/kernel.h>") || line.starts_with("#pragma once") ? "\n" : line + "\n";
    }
  }
  return text;
}

transport::KernelCode readKernels(const fs::path& path, std::set<fs::path>& read) {
  return transport::getTransportPlugin("cuda").compileAhead(
      {.name = path.filename(), .source = expandIncludes(path, read)}, "");
}

void writeEmbeddedModule(const transport::KernelCode& code, const fs::path& folder) {
  const std::string variable = moduleVariableOf(code.name);
  const std::string header =
      fmt::format(R"(#pragma once
#include <ferrule/abi.h>

#ifdef __cplusplus
extern "C" const struct TVMFuncRegistry {0}OnCpu;
#else
extern const struct TVMFuncRegistry {0}OnCpu;
#endif

static const FerruleModule {0} = {{
    {1},
    {2},
    {3},
    NULL, 0, &{0}OnCpu}};
)",
                  variable, cLiteral(code.name), cLiteral(code.source), code.ptx.empty() ? "NULL" : cLiteral(code.ptx));
  const std::string source = cpuSourceOf(code, findKernels(code.source), variable + "OnCpu");
  writeFiles(folder, {{code.name + ".h", header}, {code.name + ".cpp", "#define FERRULE_CLONE_KERNELS\n" + source}});
}

}  // namespace ferrule::detail
