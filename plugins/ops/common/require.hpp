#pragma once

#include <stdexcept>

namespace ferrule::ops {

/// A check of an operator's fields.
inline void require(bool holds, const char* message) {
  if (!holds) throw std::invalid_argument(message);
}

}  // namespace ferrule::ops
