/// Lets CUDA use memory that something else allocated. Both throw where it cannot.
#pragma once

#include <ferrule/memory.hpp>

#include <memory>

#include "cuda_api.hpp"

namespace ferrule::cuda {

struct Mapped {
  CUdeviceptr address = 0;
  std::shared_ptr<void> resources;
};

/// Pins the host's memory, unless it is pinned already, and maps it.
Mapped mapHostMemory(CUcontext context, const std::shared_ptr<transport::Memory>& memory, transport::Device& device);

/// Imports what another API on the same card exports.
Mapped mapExternalMemory(CUcontext context, const transport::Memory& memory);

}  // namespace ferrule::cuda
