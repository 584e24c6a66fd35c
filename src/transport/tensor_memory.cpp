/// The members of Tensor that tie it to a device's memory.
#include <ferrule/transport.hpp>

#include "core/fail.hpp"
#include "transport/layout.hpp"
#include "transport/transfer.hpp"

namespace ferrule {

using detail::fail;
using transport::Memory;

Tensor::Tensor(const std::shared_ptr<Memory>& memory, DataType type, const Shape& shape)
    : Tensor(memory->handle, type, shape, memory->device->info().device, memory) {
  offset_ = memory->offset;
  memory_ = memory.get();
}

Tensor Tensor::movedTo(const std::shared_ptr<Memory>& memory, size_t offset) const {
  Tensor view = *this;
  view.device_ = memory->device->info().device;
  const bool isHandle = usesHandles(view.device_);
  view.data_ = isHandle ? memory->handle : static_cast<std::byte*>(memory->handle) + offset;
  view.offset_ = isHandle ? memory->offset + offset : 0;
  view.owner_ = memory;
  view.memory_ = memory.get();
  return view;
}

Tensor Tensor::empty(DataType type, const Shape& shape, const std::string& uri) {
  return uri == "cpu://" ? transport::hostDevice().empty(type, shape) : transport::openDevice(uri)->empty(type, shape);
}

Tensor Tensor::wrap(const std::string& uri, void* data, DataType type, const Shape& shape,
                    std::function<void()> release) {
  const std::shared_ptr<void> owner(data, [release = std::move(release)](void* /*data*/) {
    if (release) release();
  });
  const size_t bytes = byteSizeOf(type, shape);
  if (data == nullptr && bytes > 0) fail(ErrorCode::kInvalidArgument, "the memory to wrap is null");
  return {transport::openDevice(uri)->describe(data, bytes, owner), type, shape};
}

Tensor Tensor::tracked() const {
  if (memory_ != nullptr) return *this;
  const auto [lowest, end] = detail::reachOf(*this);
  const bool isHandle = usesHandles(device_);
  const auto memory = detail::deviceOf(*this)->describe(isHandle ? data_ : static_cast<std::byte*>(data_) + lowest,
                                                        end - lowest, owner_);
  if (isHandle) memory->offset = offset_ + lowest;
  return movedTo(memory, -lowest);
}

std::string Tensor::uri() const {
  return detail::deviceOf(*this)->info().uri;
}

void Tensor::wait() const {
  if (memory_ != nullptr) memory_->await(nullptr, true);
}

void Tensor::requireOnHost(DataType type) const {
  if (type != type_) fail(ErrorCode::kInvalidArgument, "a {} tensor was read as {}", nameOf(type_), nameOf(type));
  if (!onHost()) fail(ErrorCode::kInvalidArgument, "a tensor on {} was read; bring it to \"cpu://\" first", uri());
  wait();
}

Tensor Tensor::importDLPack(DLManagedTensorVersioned* managed) {
  if (managed == nullptr) fail(ErrorCode::kInvalidArgument, "a DLPack tensor is null");
  const std::shared_ptr<DLManagedTensorVersioned> owner(managed, [](DLManagedTensorVersioned* done) {
    if (done->deleter != nullptr) done->deleter(done);
  });
  if (managed->version.major != DLPACK_MAJOR_VERSION) {
    fail(ErrorCode::kInvalidArgument, "a tensor is of DLPack {}, not {}", managed->version.major, DLPACK_MAJOR_VERSION);
  }
  Tensor tensor(managed->dl_tensor, owner);
  tensor.isReadOnly_ = (managed->flags & DLPACK_FLAG_BITMASK_READ_ONLY) != 0;
  return tensor.tracked();
}

DLManagedTensorVersioned* Tensor::exportDLPack(transport::Stream* consumer) const {
  if (!*this) fail(ErrorCode::kInvalidArgument, "an absent tensor cannot be exported");
  if (memory_ != nullptr) memory_->await(consumer, true);
  struct Exported {
    Tensor tensor;
    DLManagedTensorVersioned managed{
        {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
        this,
        [](DLManagedTensorVersioned* self) { delete static_cast<Exported*>(self->manager_ctx); },
        tensor.isReadOnly() ? DLPACK_FLAG_BITMASK_READ_ONLY : 0,
        tensor.dlpack()};
  };
  auto* exported = new Exported{*this};
  return &exported->managed;
}

}  // namespace ferrule
