#pragma once

#include <ferrule/data_type.hpp>
#include <ferrule/export.hpp>

#include <cstdint>

namespace ferrule::detail {

/// One element of any type.
FERRULE_API double readReal(const void* element, DataType type);

/// Stores a number that the type can hold; a bfloat16 is cut, not rounded.
FERRULE_API void writeReal(void* element, DataType type, double value);

/// One element of an integer type. A uint64 that is too large becomes the largest int64.
FERRULE_API int64_t readInteger(const void* element, DataType type);

}  // namespace ferrule::detail
