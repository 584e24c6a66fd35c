#include "binding/registries.hpp"

#include <algorithm>

namespace ferrule::detail {

std::shared_ptr<PluginRegistry> makeRegistry(const RuntimeOptions& options) {
  auto registry =
      std::make_shared<PluginRegistry>(options.registry != nullptr ? options.registry : &PluginRegistry::global());
  for (auto path = options.plugins.begin(); path != options.plugins.end(); ++path) {
    if (std::find(options.plugins.begin(), path, *path) == path) registry->loadLibraryOrThrow(*path);
  }
  return registry;
}

}  // namespace ferrule::detail
