#pragma once

#include <ferrule/abi.h>

#include <ferrule/data_type.hpp>
#include <ferrule/export.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <utility>

namespace ferrule {

namespace transport {
class Memory;
class Stream;
}  // namespace transport

inline constexpr size_t kMaxRank = FERRULE_MAX_RANK;
inline constexpr DLDevice kHost{kDLCPU, 0};

constexpr bool isSameDevice(DLDevice a, DLDevice b) {
  return a.device_type == b.device_type && a.device_id == b.device_id;
}

/// Whether a tensor's data is a buffer's name and an offset into it, as on OpenCL and Vulkan, and not an address.
constexpr bool usesHandles(DLDevice device) {
  return device.device_type != kDLCPU && device.device_type != kDLCUDA;
}

enum class Transfer : uint8_t {
  kCheapest,  ///< Share the memory where a path exists, and otherwise copy.
  kZeroCopy,  ///< Share it, or throw an error that says why that cannot be done.
  kCopy,
};

/// At most kMaxRank extents, held in place.
class FERRULE_API Shape {
 public:
  Shape() = default;
  /// Throws for more than kMaxRank.
  explicit Shape(std::span<const int64_t> dims);
  Shape(std::initializer_list<int64_t> dims) : Shape(std::span(dims.begin(), dims.size())) {}

  size_t size() const { return rank_; }
  bool empty() const { return rank_ == 0; }
  const int64_t* data() const { return dims_.data(); }
  const int64_t* begin() const { return dims_.data(); }
  const int64_t* end() const { return dims_.data() + rank_; }
  int64_t operator[](size_t axis) const { return dims_[axis]; }
  int64_t& operator[](size_t axis) { return dims_[axis]; }

  bool operator==(const Shape& other) const {
    // With a predicate, it is no call of memcmp.
    return std::equal(begin(), end(), other.begin(), other.end(), [](int64_t a, int64_t b) { return a == b; });
  }

 private:
  std::array<int64_t, kMaxRank> dims_{};
  size_t rank_ = 0;
};

/// "[1, 3, ?, ?]": a negative extent is one that is not known.
FERRULE_API std::string toString(std::span<const int64_t> shape);

/// The bytes of a dense tensor. Throws for a negative extent and for a size past 2^62.
FERRULE_API size_t byteSizeOf(DataType type, const Shape& shape);

/// Host memory with undefined contents, aligned to 64 bytes.
FERRULE_API std::shared_ptr<void> allocateOnHost(size_t bytes);

/// A typed, shaped view of memory on one device, which shares that memory's owner, if it has one, with its copies.
/// A default-constructed tensor is false, and stands for an absent one.
class FERRULE_API Tensor {
 public:
  Tensor() = default;

  /// Views dense memory: an address, or a handle.
  Tensor(const void* data, DataType type, const Shape& shape, DLDevice device = kHost,
         std::shared_ptr<void> owner = {});

  /// Views host memory.
  template <class T>
  Tensor(const T* data, const Shape& shape) : Tensor(data, kTypeOf<T>, shape) {}

  /// Views memory with any strides. Throws for a type that Ferrule lacks.
  explicit Tensor(const DLTensor& tensor, std::shared_ptr<void> owner = {});

  /// The start of `memory`, dense.
  Tensor(const std::shared_ptr<transport::Memory>& memory, DataType type, const Shape& shape);

  /// Views dense memory of the device `uri` that something else made. `release` is called once: when the last tensor
  /// that uses it is gone and the work that Ferrule enqueued on it is done, or when this call fails.
  static Tensor wrap(const std::string& uri, void* data, DataType type, const Shape& shape,
                     std::function<void()> release = {});

  /// Takes `managed` over, also where this call fails.
  static Tensor importDLPack(DLManagedTensorVersioned* managed);

  /// Allocates, with undefined contents.
  static Tensor empty(DataType type, const Shape& shape, const std::string& uri = "cpu://");

  template <class T>
  static Tensor scalar(T value) {
    Tensor tensor = empty(kTypeOf<T>, {});
    *tensor.data<T>() = value;
    return tensor;
  }

  explicit operator bool() const { return type_ != DataType::kNone; }
  DataType type() const { return type_; }
  const Shape& shape() const { return shape_; }
  /// In elements.
  const Shape& strides() const { return strides_; }
  DLDevice device() const { return device_; }
  bool onHost() const { return device_.device_type == kDLCPU; }
  size_t count() const { return count_; }
  size_t byteSize() const { return count_ * sizeOf(type_); }
  const std::shared_ptr<void>& owner() const { return owner_; }

  std::string uri() const;
  /// Null for a plain view, on which no work is recorded. `tracked` gives one that has it.
  transport::Memory* memory() const { return memory_; }
  Tensor tracked() const;

  bool isReadOnly() const { return isReadOnly_; }
  Tensor readOnly() const;

  /// The first elements, dense, in another shape that has no more of them.
  Tensor front(const Shape& shape) const;

  /// The same elements, at `offset` bytes into `memory`.
  Tensor movedTo(const std::shared_ptr<transport::Memory>& memory, size_t offset) const;

  /// The first element; or a handle, which that element lies `byteOffset` into.
  void* data() const { return data_; }
  size_t byteOffset() const { return offset_; }

  /// Waits for the work on it. Throws unless the tensor is on the host and of type T.
  template <class T>
  T* data() const {
    requireOnHost(kTypeOf<std::remove_const_t<T>>);
    return static_cast<T*>(data_);
  }

  /// Whether the axes from `axis` on are packed in row-major order, and no earlier one has a negative stride.
  bool isDense(size_t axis = 0) const;

  /// This tensor on the device `uri`. A copy is dense, and finished when the call returns.
  Tensor to(const std::string& uri, Transfer transfer = Transfer::kCheapest) const;
  Tensor copyTo(const std::string& uri) const { return to(uri, Transfer::kCopy); }

  /// Writes `source`, of the same type and shape, into this dense tensor by the cheapest route. With a stream that can
  /// do it in one copy, that is only enqueued; later uses of either tensor wait for it.
  void copyFrom(const Tensor& source, transport::Stream* stream = nullptr) const;

  /// Waits for the work that Ferrule has enqueued on this memory, through any device that shares it.
  void wait() const;

  /// The caller calls its deleter. That work is waited for: by `consumer`, or with null by this call.
  DLManagedTensorVersioned* exportDLPack(transport::Stream* consumer = nullptr) const;

  /// Points into this object.
  DLTensor dlpack() const {
    return {data_,
            device_,
            *this ? static_cast<int32_t>(shape_.size()) : -1,
            toDLPack(type_),
            const_cast<int64_t*>(shape_.data()),
            const_cast<int64_t*>(strides_.data()),
            offset_};
  }

 private:
  void requireOnHost(DataType type) const;

  void* data_ = nullptr;
  size_t offset_ = 0;
  size_t count_ = 0;
  DLDevice device_ = kHost;
  DataType type_ = DataType::kNone;
  bool isReadOnly_ = false;
  transport::Memory* memory_ = nullptr;  ///< What `owner_` points at, if that is one.
  Shape shape_;
  Shape strides_;
  std::shared_ptr<void> owner_;
};

}  // namespace ferrule
