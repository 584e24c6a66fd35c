#pragma once

#include <ferrule/abi.h>

#include "custom_op.hpp"

namespace ferrule::ort {

/// A guest as a custom operator. `threads` is the size of the session's pool.
OpSpec specOf(const FerruleGuest& guest, int32_t threads);

}  // namespace ferrule::ort
