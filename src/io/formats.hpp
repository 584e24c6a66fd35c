#pragma once

#include <ferrule/tensor.hpp>

#include "core/files.hpp"

namespace ferrule::detail {

Tensor decodeNpy(const Blob& file);
Tensor decodeJpeg(ByteView file);
Tensor decodePng(ByteView file);

inline bool isNpy(const InputFile& file) {
  return textOf(file.readStart(8).view()).starts_with("\x93NUMPY");
}

}  // namespace ferrule::detail
