#pragma once

#include <ferrule/engine.hpp>
#include <ferrule/registry.hpp>

#include <memory>
#include <span>
#include <string>
#include <vector>

#include "binding/program.hpp"
#include "binding/registries.hpp"
#include "binding/target_choice.hpp"
#include "core/pool.hpp"
#include "engine/weights.hpp"
#include "execution/runner.hpp"
#include "format/engine_file.hpp"

namespace ferrule::detail {

/// One target of an engine file, with its nodes resolved. What `Engine` and its contexts share.
struct FERRULE_API LoadedEngine {
  LoadedEngine(std::shared_ptr<const EngineFile> engineFile, std::shared_ptr<const PluginRegistry> callersPlugins);

  /// Called once; or never, for an engine that was built for other machines alone.
  void bind(const TargetChoice& choice, const LoadOptions& options);
  const Program& requireProgram() const;

  /// As `Weights::withFile`.
  void withFile(const std::function<void(ByteView)>& read, bool keepsWhole) const;

  /// Checks `given` against the engine's inputs, and runs.
  void run(Runner& runner, std::span<const Tensor> given, std::span<const Tensor> buffers, std::span<Tensor> results,
           void* stream) const;

  std::shared_ptr<const EngineFile> file;
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  std::shared_ptr<const PluginRegistry> plugins;
  PluginRegistry registry;  ///< A child of `plugins`, with the libraries in the file.
  std::unique_ptr<Weights> weights;
  std::unique_ptr<const Program> program;
  mutable Pool<Runner> idleRunners;
};

}  // namespace ferrule::detail
