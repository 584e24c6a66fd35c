#pragma once

#include "core/files.hpp"

namespace ferrule::detail {

/// Whether `bytes` are a FlatBuffer of format.fbs that unpacks in time and memory in proportion to its size.
bool isSoundDescription(ByteView bytes);

}  // namespace ferrule::detail
