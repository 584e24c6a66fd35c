/// ferrule-embed: turns a portable kernel's file into the sources that put it into a plugin library, and lists what
/// they depend on for the build system. `ferrule_add_plugin` runs it.
#include <cstdio>

#include "codegen/embedded_module.hpp"
#include "core/files.hpp"

namespace {

namespace fs = std::filesystem;
using namespace ferrule::detail;

std::string forMake(const fs::path& path) {
  std::string text;
  for (const char c : path.string())
    text += c == ' ' || c == '#' ? std::string{'\\', c} : c == '$' ? "$$" : std::string(1, c);
  return text;
}

void embed(const fs::path& source, const fs::path& folder) {
  std::set<fs::path> read;
  writeEmbeddedModule(readKernels(source, read), folder);
  const fs::path header = folder / source.filename() += ".h";
  std::string dependencies = forMake(header) + ":";
  for (const fs::path& path : read) dependencies += " " + forMake(path);
  writeFileAtomically(header.string() + ".d", {bytesOf(dependencies), bytesOf("\n")});
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 3) {
    std::fputs("usage: ferrule-embed KERNEL FOLDER\n", stderr);
    return 2;
  }
  embed(argv[1], argv[2]);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "ferrule-embed: %s\n", error.what());
  return 1;
}
