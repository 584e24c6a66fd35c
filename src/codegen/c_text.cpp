#include "codegen/c_text.hpp"

#include <algorithm>

#include "core/fail.hpp"

namespace ferrule::detail {
namespace {

constexpr size_t kLineLength = 112;

bool isLetter(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

}  // namespace

std::string cLiteral(std::string_view bytes) {
  std::string literal = "\"";
  size_t lineStart = 0;
  for (const unsigned char c : bytes) {
    if (c >= ' ' && c < 127 && c != '"' && c != '\\' && c != '?') {
      literal += static_cast<char>(c);
    } else if (c == '\n') {
      literal += "\\n";
    } else {
      literal +=
          {'\\', static_cast<char>('0' + c / 64), static_cast<char>('0' + c / 8 % 8), static_cast<char>('0' + c % 8)};
    }
    if (c == '\n' || literal.size() - lineStart >= kLineLength) lineStart = (literal += "\"\n    \"").size();
  }
  return literal += '"';
}

std::string cIdentifier(std::string_view text) {
  std::string name(text.substr(0, 64));
  std::ranges::replace_if(name, [](char c) { return !isLetter(c) && (c < '0' || c > '9'); }, '_');
  return name.empty() || !isLetter(name[0]) ? "x" + name : name;
}

std::string cComment(std::string_view text) {
  std::string plain(text.substr(0, 200));
  std::ranges::replace_if(plain, [](char c) { return c < ' ' || c > '~' || c == '*' || c == '\\' || c == '?'; }, '_');
  return plain;
}

std::string registryNames(std::span<const std::string> names) {
  if (names.size() > UINT16_MAX) fail(ErrorCode::kInvalidArgument, "a module has more than 65535 kernels");
  std::string table{static_cast<char>(names.size() % 256), static_cast<char>(names.size() / 256)};
  for (const std::string& name : names) table += name + '\0';
  return cLiteral(table);
}

}  // namespace ferrule::detail
