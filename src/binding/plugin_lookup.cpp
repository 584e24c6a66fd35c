#include "binding/plugin_lookup.hpp"

#include <algorithm>

#include "core/fail.hpp"

namespace ferrule::detail {

CreatorHandle requireCreator(const PluginRegistry& registry, const EngineFile& file, const format::PluginT& plugin,
                             CreatorKind kind, const std::string& user, bool fileHasKernels) {
  if (CreatorHandle found = registry.findCreator(plugin.name, plugin.version, plugin.name_space, kind)) return found;
  const auto& libraries = file.description().libraries;
  const bool isEmbedded = std::ranges::find(libraries, plugin.library, &format::LibraryT::name) != libraries.end();
  const bool isInFile = isEmbedded || (fileHasKernels && plugin.library.empty());
  std::string remedy = plugin.library.empty() ? "it came from no library: the program must define it"
                                              : "pass the library with --plugin (plugins=[...])";
  if (isInFile) {
    remedy = fmt::format("the file holds {}; if you trust the file, pass --allow-code (allow_code=True)",
                         isEmbedded ? "that library" : "its kernels");
  }
  fail(isInFile ? ErrorCode::kCodeNotAllowed : ErrorCode::kNotFound, "{} needs {}\n  {}", user,
       registry.explainMiss(plugin.name, plugin.version, plugin.name_space, kind, plugin.library), remedy);
}

}  // namespace ferrule::detail
