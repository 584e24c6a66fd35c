/// Where a tensor's elements lie.
#pragma once

#include <ferrule/tensor.hpp>

#include <cstdint>
#include <utility>

namespace ferrule::detail {

/// Whether a kernel that takes any stride in `stridedAxes` leading axes can read `tensor` where it is.
bool isReadableInPlace(const Tensor& tensor, size_t stridedAxes = 0);

/// The bytes that a tensor lies in, counted from its first element: the lowest, and the end.
std::pair<int64_t, int64_t> reachOf(const Tensor& tensor);

/// How far into its `memory()` a tensor's first element is.
size_t offsetInMemory(const Tensor& tensor);

/// Where the host can read the first element, or null.
std::byte* hostAddressOf(const Tensor& tensor);

/// Whether two tensors have a byte in common, also through devices that share memory.
bool overlaps(const Tensor& a, const Tensor& b);

/// Copies a tensor that has a host address to dense host memory.
void packOnHost(void* to, const Tensor& from);

}  // namespace ferrule::detail
