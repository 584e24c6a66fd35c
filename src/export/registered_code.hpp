#pragma once

#include <ferrule/registry.hpp>

#include "format/engine_file.hpp"

namespace ferrule::detail {

/// A copy of `target` in which every formula, launch and kernel is what the registered operators declare now, so that
/// nothing that the file holds as code is left.
format::TargetT withRegisteredCode(const EngineFile& file, const format::TargetT& target,
                                   const PluginRegistry& registry);

}  // namespace ferrule::detail
