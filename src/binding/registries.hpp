#pragma once

#include <ferrule/engine.hpp>
#include <ferrule/error.hpp>
#include <ferrule/registry.hpp>

#include <memory>

namespace ferrule::detail {

/// A registry of an engine's or a builder's own, with `options.plugins` loaded.
FERRULE_API std::shared_ptr<PluginRegistry> makeRegistry(const RuntimeOptions& options);

/// Runs `body`, and passes an error that it throws to the registry's recorder as well.
template <class Body>
auto recording(const PluginRegistry* registry, const Body& body) {
  try {
    return body();
  } catch (const Error& error) {
    (registry != nullptr ? *registry : PluginRegistry::global()).report(error);
    throw;
  }
}

}  // namespace ferrule::detail
