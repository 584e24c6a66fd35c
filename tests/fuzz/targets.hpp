/// Each target takes any bytes. It may throw `Error` or `std::bad_alloc`; anything else that happens is a finding.
#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <span>

namespace ferrule {
class Tensor;
}

namespace ferrule::fuzz {

using Bytes = std::span<const std::byte>;

void engine(Bytes bytes);
void expressions(Bytes bytes);
void targetConfig(Bytes bytes);
void tensorFile(Bytes bytes);
void uri(Bytes bytes);

/// Changes one number of an engine in place. libFuzzer's own changes mostly move bytes, which breaks every offset, or
/// fall in the kernels' text.
void alterEngine(std::span<std::byte> file, uint32_t seed);

void require(bool holds, const char* what);

/// A file in memory, which holds `bytes` until the next call.
std::filesystem::path fileWith(Bytes bytes);

/// Lets the sanitizer see each of its bytes.
void readAll(const Tensor& tensor);

}  // namespace ferrule::fuzz
