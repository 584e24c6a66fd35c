#pragma once

#include <cstddef>
#include <memory>

namespace ferrule::dense {

/// Starts a cache line. The weights that one thread allocates in turn share huge pages, which halve the time of loading
/// them and need few entries of the address cache. Their memory goes back to the system as each is freed.
std::shared_ptr<float> allocateZeros(size_t count);

}  // namespace ferrule::dense
