/// Tensors in files. Link `Ferrule::io`. Failures throw `Error`.
#pragma once

#include <ferrule/export.hpp>
#include <ferrule/tensor.hpp>

#include <filesystem>

namespace ferrule {

/// Reads a `.npy` file, a JPEG or a PNG, known by their first bytes.
/// An image becomes upright uint8 RGB of shape [1, height, width, 3]; it may have up to 2^28 pixels.
FERRULE_API Tensor readTensor(const std::filesystem::path& path);

/// Writes a `.npy` file atomically. NumPy has no bfloat16, so that becomes float32.
FERRULE_API void writeNpy(const std::filesystem::path& path, const Tensor& tensor);

}  // namespace ferrule
