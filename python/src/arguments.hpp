/// Conversions of arguments that both extension modules take.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>
#include <ferrule/engine.hpp>

#include <cstddef>
#include <span>

#include "gil.hpp"

namespace ferrule::python {

namespace nb = nanobind;

inline std::span<const std::byte> viewOf(const nb::bytes& bytes) {
  return {static_cast<const std::byte*>(bytes.data()), bytes.size()};
}

}  // namespace ferrule::python
