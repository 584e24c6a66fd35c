#pragma once

#include <ferrule/abi.h>

#include <ferrule/data_type.hpp>
#include <ferrule/export.hpp>

#include <algorithm>
#include <array>
#include <cstdint>
#include <initializer_list>
#include <memory>
#include <span>
#include <string>
#include <utility>

namespace ferrule {

inline constexpr size_t kMaxRank = FERRULE_MAX_RANK;
inline constexpr DLDevice kHost{kDLCPU, 0};

constexpr bool isSameDevice(DLDevice a, DLDevice b) {
  return a.device_type == b.device_type && a.device_id == b.device_id;
}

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
  bool operator==(const Shape& other) const { return std::ranges::equal(*this, other); }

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

  /// Views dense memory: a pointer, or a cl_mem on OpenCL.
  Tensor(const void* data, DataType type, const Shape& shape, DLDevice device = kHost,
         std::shared_ptr<void> owner = {});

  /// Views host memory.
  template <class T>
  Tensor(const T* data, const Shape& shape) : Tensor(data, kTypeOf<T>, shape) {}

  /// Views memory with any strides. Throws for a type that Ferrule lacks.
  explicit Tensor(const DLTensor& tensor, std::shared_ptr<void> owner = {});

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

  /// The first element. On OpenCL it is the cl_mem, and the first element lies `byteOffset` into it.
  void* data() const { return data_; }
  size_t byteOffset() const { return offset_; }

  /// Throws unless the tensor is on the host and of type T.
  template <class T>
  T* data() const {
    requireOnHost(kTypeOf<std::remove_const_t<T>>);
    return static_cast<T*>(data_);
  }

  /// Whether the axes from `axis` on are packed in row-major order, and no earlier one has a negative stride.
  bool isDense(size_t axis = 0) const;

  /// A dense copy on the device `uri`. Waits until it is made.
  Tensor to(const std::string& uri) const;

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
  Shape shape_;
  Shape strides_;
  std::shared_ptr<void> owner_;
};

}  // namespace ferrule
