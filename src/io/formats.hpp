#pragma once

#include <ferrule/tensor.hpp>

#include "core/files.hpp"

namespace ferrule::detail {

Tensor decodeNpy(const Blob& file);
Tensor decodeJpeg(ByteView file);
Tensor decodePng(ByteView file);

}  // namespace ferrule::detail
