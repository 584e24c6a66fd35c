#pragma once

#include "format/format.hpp"

namespace ferrule::detail {

/// Brings the description of an earlier format up to the current one. It need not have been verified.
void migrate(format::EngineT& description, uint32_t version);

}  // namespace ferrule::detail
