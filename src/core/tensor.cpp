#include <sys/mman.h>
#include <ferrule/tensor.hpp>

#include <new>

#include "core/fail.hpp"

namespace ferrule {

using detail::fail;

Shape::Shape(std::span<const int64_t> dims) : rank_(dims.size()) {
  if (rank_ > kMaxRank) fail(ErrorCode::kInvalidArgument, "a tensor has {} axes; the limit is {}", rank_, kMaxRank);
  std::ranges::copy(dims, dims_.begin());
}

std::string toString(std::span<const int64_t> shape) {
  std::string text = "[";
  for (const int64_t dim : shape) text += (text.size() > 1 ? ", " : "") + (dim < 0 ? "?" : std::to_string(dim));
  return text + "]";
}

size_t byteSizeOf(DataType type, const Shape& shape) {
  // Zeros are skipped so that no stride of an empty tensor overflows either.
  auto bytes = static_cast<int64_t>(sizeOf(type));
  bool isEmpty = false;
  for (const int64_t dim : shape) {
    isEmpty |= dim == 0;
    if (dim < 0 || __builtin_mul_overflow(bytes, std::max<int64_t>(dim, 1), &bytes) || bytes > int64_t{1} << 62) {
      fail(ErrorCode::kInvalidArgument, "no tensor can have the shape {}", toString(shape));
    }
  }
  return isEmpty ? 0 : bytes;
}

std::shared_ptr<void> allocateOnHost(size_t bytes) {
  // glibc's aligned allocations fragment its heap, and large ones then fault their pages in on every run.
  constexpr size_t kAlignment = 64;
  size_t room = bytes + kAlignment;
  if (room < bytes) throw std::bad_alloc();
  void* block = ::operator new(room);
  std::shared_ptr<void> owner(block, [](void* held) { ::operator delete(held); });
  // Huge pages take fewer faults, and an image's rows then share a few entries of the address cache.
  constexpr size_t kHugePage = 2 << 20;
  size_t huge = room;
  if (void* first = block; std::align(kHugePage, kHugePage, first, huge) != nullptr)
    madvise(first, huge / kHugePage * kHugePage, MADV_HUGEPAGE);
  return {std::move(owner), std::align(kAlignment, bytes, block, room)};
}

Tensor::Tensor(const void* data, DataType type, const Shape& shape, DLDevice device, std::shared_ptr<void> owner)
    : data_(const_cast<void*>(data)),
      device_(device),
      type_(type),
      shape_(shape),
      strides_(shape),
      owner_(std::move(owner)) {
  if (sizeOf(type) == 0) fail(ErrorCode::kInvalidArgument, "a tensor's element type is not one that Ferrule has");
  byteSizeOf(type, shape);
  count_ = 1;
  for (size_t axis = shape.size(); axis-- > 0;) {
    strides_[axis] = static_cast<int64_t>(count_);
    count_ *= shape[axis];
  }
}

Tensor::Tensor(const DLTensor& tensor, std::shared_ptr<void> owner)
    : Tensor(tensor.data, fromDLPack(tensor.dtype), Shape({tensor.shape, static_cast<size_t>(tensor.ndim)}),
             tensor.device.device_type == kDLCPU || tensor.device.device_type == kDLCUDAHost ? kHost : tensor.device,
             std::move(owner)) {
  if (data_ == nullptr && count_ > 0) fail(ErrorCode::kInvalidArgument, "a tensor has elements, but no memory");
  if (usesHandles(device_)) {
    offset_ = tensor.byte_offset;
  } else {
    data_ = static_cast<std::byte*>(data_) + tensor.byte_offset;
  }
  // Producers put anything in a stride that is never stepped along.
  for (size_t axis = 0; tensor.strides != nullptr && count_ > 0 && axis < shape_.size(); ++axis) {
    if (shape_[axis] > 1) strides_[axis] = tensor.strides[axis];
  }
}

bool Tensor::isDense(size_t axis) const {
  int64_t expected = 1;
  for (size_t i = shape_.size(); i-- > 0;) {
    if (i >= axis ? strides_[i] != expected : strides_[i] < 0) return false;
    expected *= shape_[i];
  }
  return true;
}

Tensor Tensor::readOnly() const {
  Tensor view = *this;
  view.isReadOnly_ = true;
  return view;
}

Tensor Tensor::front(const Shape& shape) const {
  Tensor view(data_, type_, shape, device_, owner_);
  if (!isDense() || view.count_ > count_) {
    fail(ErrorCode::kInvalidArgument, "a dense {} is not the front of a {}", toString(shape), toString(shape_));
  }
  view.offset_ = offset_;
  view.isReadOnly_ = isReadOnly_;
  view.memory_ = memory_;
  return view;
}

}  // namespace ferrule
