#include "transport/transfer.hpp"

#include <ferrule/transport.hpp>

#include <cstring>

#include "core/fail.hpp"

namespace ferrule {
namespace detail {
namespace {

transport::Address addressOf(const Tensor& tensor) {
  return {tensor.data(), tensor.byteOffset(), tensor.onHost()};
}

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

/// Downloads the span of memory that a strided tensor lies in, and views it with the same strides.
Tensor downloadSpan(transport::Stream& stream, const Tensor& tensor) {
  const auto [lowest, end] = reachOf(tensor);
  const Tensor span = Tensor::empty(DataType::kUInt8, {end - lowest});
  const size_t before = -lowest;
  stream.copy(addressOf(span), {tensor.data(), tensor.byteOffset() - before, false}, span.byteSize());
  stream.synchronize();
  DLTensor view = tensor.dlpack();
  view.data = span.data();
  view.device = kHost;
  view.byte_offset = before;
  return Tensor(view, span.owner());
}

}  // namespace

bool isReadableInPlace(const Tensor& tensor, size_t stridedAxes) {
  const bool isAligned = (reinterpret_cast<uintptr_t>(tensor.data()) & (sizeOf(tensor.type()) - 1)) == 0;
  return isAligned && tensor.byteOffset() == 0 && tensor.isDense(stridedAxes);
}

std::pair<int64_t, int64_t> reachOf(const Tensor& tensor) {
  const auto element = static_cast<int64_t>(sizeOf(tensor.type()));
  int64_t lowest = 0;
  int64_t end = element;
  for (size_t axis = 0; axis < tensor.shape().size(); ++axis) {
    const int64_t reach = (tensor.shape()[axis] - 1) * tensor.strides()[axis] * element;
    (reach < 0 ? lowest : end) += reach;
  }
  return {lowest, end};
}

void packOnHost(void* to, const Tensor& from) {
  if (from.count() == 0) return;
  size_t strided = from.shape().size();
  int64_t run = 1;
  while (strided > 0 && from.strides()[strided - 1] == run) run *= from.shape()[--strided];
  if (strided == 0) {
    std::memcpy(to, from.data(), from.byteSize());
  } else {
    packAxes(static_cast<std::byte*>(to), static_cast<const std::byte*>(from.data()), from, 0, strided - 1,
             run * sizeOf(from.type()));
  }
}

void copyTensor(transport::Stream& stream, const Tensor& to, const Tensor& from) {
  if (from.count() == 0) return;
  if (from.onHost() && to.onHost()) {
    packOnHost(to.data(), from);
  } else if (from.isDense()) {
    stream.copy(addressOf(to), addressOf(from), from.byteSize());
  } else {
    const Tensor packed = (from.onHost() ? from : downloadSpan(stream, from)).to("cpu://");
    copyTensor(stream, to, packed);
    stream.synchronize();
  }
}

}  // namespace detail

Tensor Tensor::empty(DataType type, const Shape& shape, const std::string& uri) {
  return (uri == "cpu://" ? transport::hostDevice() : transport::openDevice(uri)).empty(type, shape);
}

Tensor Tensor::to(const std::string& uri) const {
  if (!*this) detail::fail(ErrorCode::kInvalidArgument, "an absent tensor cannot be copied");
  Tensor copy = empty(type_, shape_, uri);
  const bool crossesDevices = !onHost() && !copy.onHost() && !isSameDevice(device_, copy.device_);
  const Tensor source = crossesDevices ? to("cpu://") : *this;
  const auto stream = transport::openDevice(source.onHost() ? copy.device_ : device_).createStream(nullptr);
  detail::copyTensor(*stream, copy, source);
  stream->synchronize();
  return copy;
}

}  // namespace ferrule
