#include <ferrule/authoring.hpp>
#include <ferrule/registry.hpp>
#include <nlohmann/json.hpp>

#include "codegen/c_text.hpp"
#include "codegen/toolchain.hpp"
#include "core/fail.hpp"

namespace ferrule {
namespace {

namespace fs = std::filesystem;
using detail::fail;

detail::SourceFiles templateFiles() {
  // clang-format off
  return {
      {"CMakeLists.txt",
#include "CMakeLists.txt.in.inc"
      }, {"README.md",
#include "README.md.in.inc"
      }, {"cases.json",
#include "cases.json.in.inc"
      }, {"scale_shift.cpp",
#include "scale_shift.cpp.in.inc"
      }, {"scale_shift.kernel",
#include "scale_shift.kernel.in.inc"
      }, {"test_plugin.py",
#include "test_plugin.py.in.inc"
      }};
  // clang-format on
}

/// In one pass, so that a value is never taken for a placeholder.
std::string filledIn(const std::string& text, const std::map<std::string, std::string>& values) {
  std::string result;
  for (size_t at = 0; at < text.size();) {
    const auto found = std::ranges::find_if(
        values, [&](const auto& each) { return text.compare(at, each.first.size(), each.first) == 0; });
    result += found != values.end() ? found->second : text.substr(at, 1);
    at += found != values.end() ? found->first.size() : 1;
  }
  return result;
}

}  // namespace

std::string newPlugin(const fs::path& folder) try {
  const std::string name = (fs::absolute(folder) / "").lexically_normal().parent_path().filename();
  if (name.empty() || name.ends_with(':'))
    fail(ErrorCode::kInvalidArgument, "the folder's name cannot be an operator's domain");
  std::string op = qualifiedName(name, "ScaleShift");
  const std::map<std::string, std::string> values{{"@IDENTIFIER@", detail::cIdentifier(name)},
                                                  {"@OPERATOR_IN_C@", detail::cLiteral(op)},
                                                  {"@OPERATOR_IN_JSON@", nlohmann::json(op).dump()}};
  detail::SourceFiles files = templateFiles();
  for (auto& [path, text] : files) {
    if (fs::exists(fs::symlink_status(folder / path))) fail(ErrorCode::kIo, "it has {} already", path.string());
    text = filledIn(text, values);
  }
  detail::writeFiles(folder, files);
  return op;
} catch (...) {
  detail::rethrowWith(ErrorCode::kInvalidArgument, "cannot start a plugin in " + folder.string());
}

}  // namespace ferrule
