#pragma once

#include <ferrule/abi.h>

#include <memory>
#include <string>

#include "binding/program.hpp"

namespace ferrule::detail {

/// Offers a program to a delegate as a node of `type`, whose tensors are on `device`.
std::shared_ptr<const FerruleGuest> makeGuest(std::string type, std::unique_ptr<const Program> program,
                                              DLDevice device);

}  // namespace ferrule::detail
