/// ferrule-embed: turns a portable kernel's source into a C header that defines its FerruleModule, with PTX where NVRTC
/// is at hand. `ferrule_add_plugin` runs it.
#include <fmt/format.h>
#include <ferrule/transport.hpp>

#include <cstdio>
#include <set>
#include <span>
#include <sstream>

#include "core/files.hpp"

namespace {

namespace fs = std::filesystem;
using namespace ferrule;

/// Devices' compilers have no include path, so each `#include "file"` is put in its place, once.
std::string expand(const fs::path& path, std::set<fs::path>& seen) {
  if (!seen.insert(fs::weakly_canonical(path)).second) return "";
  const detail::Blob bytes = detail::InputFile(path).readAll();
  std::string_view whole = detail::textOf(bytes.view());
  if (whole.starts_with("\xEF\xBB\xBF")) whole.remove_prefix(3);
  const auto mark = [&](int line) { return fmt::format("#line {} {:?}\n", line, path.filename().string()); };

  std::istringstream lines{std::string(whole)};
  std::string text = mark(1);
  int number = 1;
  for (std::string line; std::getline(lines, line); ++number) {
    constexpr std::string_view kInclude = "#include \"";
    if (line.starts_with(kInclude)) {
      const std::string name = line.substr(kInclude.size(), line.find('"', kInclude.size()) - kInclude.size());
      text += expand(path.parent_path() / name, seen) + mark(number + 1);
    } else {
      text += line.starts_with("#include <ferrule/kernel.h>") || line.starts_with("#pragma once") ? "\n" : line + "\n";
    }
  }
  return text;
}

std::string literalOf(const std::string& text) {
  if (text.empty()) return "NULL";
  std::string literal = "\"";
  for (const unsigned char c : text) {
    const bool isPlain = c >= ' ' && c < 127 && c != '"' && c != '\\' && c != '?';
    literal += c == '\n' ? "\\n\"\n    \""
               : isPlain ? std::string(1, static_cast<char>(c))
                         : fmt::format("\\{:03o}", c);
  }
  return literal + "\"";
}

std::string forMake(const fs::path& path) {
  std::string text;
  for (const char c : path.string())
    text += c == ' ' || c == '#' ? std::string{'\\', c} : c == '$' ? "$$" : std::string(1, c);
  return text;
}

void embed(const fs::path& source, const std::string& variable, const fs::path& header) {
  std::set<fs::path> read;
  const auto code = transport::compileAhead({.name = source.filename(), .source = expand(source, read)});
  const std::string text = fmt::format(
      "#pragma once\n#include <ferrule/abi.h>\n\nstatic const FerruleModule {} = {{\n    {},\n    {},\n    {},\n    "
      "NULL, 0}};\n",
      variable, literalOf(code.name), literalOf(code.source), literalOf(code.ptx));
  std::string dependencies = forMake(header) + ":";
  for (const fs::path& path : read) dependencies += " " + forMake(path);
  detail::writeFileAtomically(header.string() + ".d", {detail::bytesOf(dependencies), detail::bytesOf("\n")});
  detail::writeFileAtomically(header, {detail::bytesOf(text)});
}

}  // namespace

int main(int argc, char** argv) try {
  if (argc != 4) {
    std::fputs("usage: ferrule-embed KERNEL VARIABLE HEADER\n", stderr);
    return 2;
  }
  embed(argv[1], argv[2], argv[3]);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "ferrule-embed: %s\n", error.what());
  return 1;
}
