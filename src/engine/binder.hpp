/// Resolves one target's nodes and parts through a registry.
#pragma once

#include <ferrule/engine.hpp>
#include <ferrule/registry.hpp>

#include <memory>

#include "binding/program.hpp"
#include "binding/target_choice.hpp"
#include "engine/weights.hpp"
#include "format/engine_file.hpp"

namespace ferrule::detail {

/// `weights` is told of each constant that an operator releases.
std::unique_ptr<Program> bindTarget(const EngineFile& file, const TargetChoice& choice, const PluginRegistry& registry,
                                    const LoadOptions& options, Weights& weights);

/// Throws unless the target's delegate and, where its device is present, its kernels accept it.
FERRULE_API void checkTarget(const EngineFile& file, const format::TargetT& target, const PluginRegistry& registry,
                             const RuntimeOptions& runtime);

}  // namespace ferrule::detail
