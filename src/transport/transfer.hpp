/// Copies between tensors of any layout, on the host or one device.
#pragma once

#include <ferrule/device.hpp>
#include <ferrule/tensor.hpp>

namespace ferrule::detail {

/// Whether a kernel that takes any stride in `stridedAxes` leading axes can read `tensor` where it is.
bool isReadableInPlace(const Tensor& tensor, size_t stridedAxes = 0);

/// The bytes that a tensor which is not empty lies in, counted from its first element: the lowest, and the end.
std::pair<int64_t, int64_t> reachOf(const Tensor& tensor);

/// Copies a host tensor to dense host memory.
void packOnHost(void* to, const Tensor& from);

/// Copies `from` into the dense `to`. A dense `from` is only enqueued; one with gaps passes through the host and waits.
void copyTensor(transport::Stream& stream, const Tensor& to, const Tensor& from);

}  // namespace ferrule::detail
