#include "transport/layout.hpp"

#include <ferrule/memory.hpp>

#include <cstring>

namespace ferrule::detail {
namespace {

template <size_t Bytes>
void gather(std::byte* to, const std::byte* from, int64_t count, int64_t step) {
  for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * Bytes, from + i * step, Bytes);
}

/// Copies the axes from `axis` to `last`, below which runs of `run` bytes are dense. Returns the end of what it wrote.
std::byte* packAxes(std::byte* to, const std::byte* from, const Tensor& tensor, size_t axis, size_t last, size_t run) {
  const int64_t count = tensor.shape()[axis];
  const int64_t step = tensor.strides()[axis] * static_cast<int64_t>(sizeOf(tensor.type()));
  if (axis < last) {
    for (int64_t i = 0; i < count; ++i) to = packAxes(to, from + i * step, tensor, axis + 1, last, run);
    return to;
  }
  if (run == 1) {
    gather<1>(to, from, count, step);
  } else if (run == 4) {
    gather<4>(to, from, count, step);
  } else {
    for (int64_t i = 0; i < count; ++i) std::memcpy(to + i * run, from + i * step, run);
  }
  return to + count * run;
}

}  // namespace

bool isReadableInPlace(const Tensor& tensor, size_t stridedAxes) {
  const bool isAligned =
      (reinterpret_cast<uintptr_t>(usesHandles(tensor.device()) ? hostAddressOf(tensor) : tensor.data()) &
       (sizeOf(tensor.type()) - 1)) == 0;
  return isAligned && tensor.byteOffset() == 0 && tensor.isDense(stridedAxes);
}

std::pair<int64_t, int64_t> reachOf(const Tensor& tensor) {
  if (tensor.count() == 0) return {};
  const auto element = static_cast<int64_t>(sizeOf(tensor.type()));
  int64_t lowest = 0;
  int64_t end = element;
  for (size_t axis = 0; axis < tensor.shape().size(); ++axis) {
    const int64_t reach = (tensor.shape()[axis] - 1) * tensor.strides()[axis] * element;
    (reach < 0 ? lowest : end) += reach;
  }
  return {lowest, end};
}

size_t offsetInMemory(const Tensor& tensor) {
  const transport::Memory& memory = *tensor.memory();
  if (usesHandles(tensor.device())) return tensor.byteOffset() - memory.offset;
  return static_cast<std::byte*>(tensor.data()) - static_cast<std::byte*>(memory.handle);
}

std::byte* hostAddressOf(const Tensor& tensor) {
  if (tensor.onHost()) return static_cast<std::byte*>(tensor.data());
  const bool isVisible = tensor.memory() != nullptr && tensor.memory()->host != nullptr;
  return isVisible ? static_cast<std::byte*>(tensor.memory()->host) + offsetInMemory(tensor) : nullptr;
}

bool overlaps(const Tensor& a, const Tensor& b) {
  if (a.count() == 0 || b.count() == 0) return false;
  const bool onHost = hostAddressOf(a) != nullptr && hostAddressOf(b) != nullptr;
  if (!onHost && (!isSameDevice(a.device(), b.device()) || (usesHandles(a.device()) && a.data() != b.data())))
    return false;
  const auto bounds = [&](const Tensor& tensor) {
    const auto [lowest, end] = reachOf(tensor);
    const auto first = static_cast<int64_t>(onHost ? reinterpret_cast<uintptr_t>(hostAddressOf(tensor))
                                                   : reinterpret_cast<uintptr_t>(tensor.data()) + tensor.byteOffset());
    return std::pair(first + lowest, first + end);
  };
  const auto [aStart, aEnd] = bounds(a);
  const auto [bStart, bEnd] = bounds(b);
  return aStart < bEnd && bStart < aEnd;
}

void packOnHost(void* to, const Tensor& from) {
  if (from.count() == 0) return;
  size_t strided = from.shape().size();
  int64_t run = 1;
  while (strided > 0 && from.strides()[strided - 1] == run) run *= from.shape()[--strided];
  if (strided == 0) {
    std::memcpy(to, hostAddressOf(from), from.byteSize());
  } else {
    packAxes(static_cast<std::byte*>(to), hostAddressOf(from), from, 0, strided - 1, run * sizeOf(from.type()));
  }
}

}  // namespace ferrule::detail
