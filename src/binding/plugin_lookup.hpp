#pragma once

#include <ferrule/registry.hpp>

#include "format/engine_file.hpp"

namespace ferrule::detail {

/// The creator that an engine file names. Throws an error that says what `user` needs and how to give it.
/// `fileHasKernels` says that the file's own code could stand in for it.
FERRULE_API CreatorHandle requireCreator(const PluginRegistry& registry, const EngineFile& file,
                                         const format::PluginT& plugin, CreatorKind kind, const std::string& user,
                                         bool fileHasKernels = false);

}  // namespace ferrule::detail
