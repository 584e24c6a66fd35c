/// Which GPUs run which code. An architecture is like "sm_90"; the empty one stands for the oldest that Ferrule serves.
#pragma once

#include <ferrule/abi.h>

#include <string_view>

namespace ferrule::cuda {

/// Whether PTX for `builtFor` runs there: on any later GPU, but with the suffix "f" only within its family, and with
/// "a" on that very one.
bool canRun(std::string_view architecture, std::string_view builtFor);

bool canLoad(const FerruleModule& module, std::string_view architecture);

}  // namespace ferrule::cuda
