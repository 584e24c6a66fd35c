#pragma once

#include <ferrule/engine.hpp>
#include <ferrule/registry.hpp>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "core/pool.hpp"
#include "format/engine_file.hpp"
#include "binding/program.hpp"
#include "execution/runner.hpp"
#include "binding/target_choice.hpp"

namespace ferrule::detail {

/// A registry of an engine's or a builder's own, with `options.plugins` loaded.
FERRULE_API std::shared_ptr<PluginRegistry> makeRegistry(const RuntimeOptions& options);

/// Throws unless the target's delegate and, where its device is present, its kernels accept it.
FERRULE_API void checkTarget(const EngineFile& file, const format::TargetT& target, const PluginRegistry& registry,
                             const RuntimeOptions& runtime);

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

/// One target of an engine file, with its nodes resolved. What `Engine` and its contexts share.
struct FERRULE_API LoadedEngine {
  LoadedEngine(std::shared_ptr<const EngineFile> engineFile, std::shared_ptr<const PluginRegistry> callersPlugins);

  /// Called once; or never, for an engine that was built for other machines alone.
  void bind(const TargetChoice& choice, const LoadOptions& options);
  const Program& requireProgram() const;

  /// Checks `given` against the engine's inputs, and runs.
  void run(Runner& runner, std::span<const Tensor> given, std::span<const Tensor> buffers, std::span<Tensor> results,
           void* stream) const;

  std::shared_ptr<const EngineFile> file;
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  std::shared_ptr<const PluginRegistry> plugins;
  PluginRegistry registry;  ///< A child of `plugins`, with the libraries in the file.
  std::unique_ptr<const Program> program;
  mutable Pool<Runner> idleRunners;
};

}  // namespace ferrule::detail
