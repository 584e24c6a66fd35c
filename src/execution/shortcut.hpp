#pragma once

#include <ferrule/device.hpp>
#include <ferrule/tensor.hpp>

#include <array>
#include <atomic>
#include <bit>
#include <cstdint>
#include <cstring>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "binding/program.hpp"
#include "execution/region.hpp"

namespace ferrule::detail {

/// An operator's latest call, ready to be made again at other addresses. Of all that a runner checks, only what depends
/// on the addresses is checked anew. Thread-safe: a caller that finds it taken is turned away.
class Shortcut {
 public:
  /// Remembers a call that a runner has made, unless that needed more than to call the tactic.
  void learn(const Program& program, std::span<const Tensor> inputs, std::span<const Tensor> outputs, void* stream);

  /// Takes Tensors or DLTensors. Does nothing, and gives false, unless they are laid out as the remembered ones.
  template <class Array>
  [[gnu::always_inline]] bool run(std::span<const Array> inputs, std::span<const Array> outputs, void* stream) {
    const Turn turn(isTaken_);
    if (!turn || inputs.size() != inputCount_ || outputs.size() != outputCount_ || stream != native_) [[unlikely]]
      return false;
    const Operand* operand = operands_.data();
    uintptr_t moved = 0;
    for (const Array& input : inputs) {
      if (!fits(*operand, input, false)) return false;
      moved |= addressOf(input) ^ operand++->start;
    }
    for (const Array& output : outputs) {
      if (!fits(*operand, output, true)) return false;
      moved |= addressOf(output) ^ operand++->start;
    }
    if ((moved != 0 || !isPlaced_) && !place(inputs, outputs)) return false;
    if (isPlainCall_) {
      node_->callOnHost();
    } else {
      call();
    }
    return true;
  }

 private:
  struct Operand {
    struct Axis {
      int64_t extent;
      int64_t stride;
    };

    DLDevice device = kHost;
    DataType type = DataType::kNone;  ///< That, for an absent input.
    DLDataType dlpackType{};
    size_t rank = 0;
    uintptr_t misalignment = 0;  ///< The bits that an address must not have.
    uintptr_t start = 0;
    size_t bytes = 0;
    DLTensor* view = nullptr;  ///< What the tactic is given; null for an absent input and for a scalar.
    uint64_t scalar = 0;
    std::array<Axis, kMaxRank> axes{};
  };

  class Turn {
   public:
    explicit Turn(std::atomic<bool>& isTaken)
        : isTaken_(isTaken.exchange(true, std::memory_order_acquire) ? nullptr : &isTaken) {}
    ~Turn() {
      if (isTaken_ != nullptr) isTaken_->store(false, std::memory_order_release);
    }
    Turn(const Turn&) = delete;
    Turn& operator=(const Turn&) = delete;
    explicit operator bool() const { return isTaken_ != nullptr; }

   private:
    std::atomic<bool>* isTaken_;
  };

  static uintptr_t addressOf(const Tensor& given) { return reinterpret_cast<uintptr_t>(given.data()); }
  static uintptr_t addressOf(const DLTensor& given) {
    return reinterpret_cast<uintptr_t>(given.data) + given.byte_offset;
  }

  [[gnu::always_inline]] static bool fits(const Operand& operand, const Tensor& given, bool willWrite) {
    // Its time goes to branches, so there is one for all of this. A scalar's first extent and stride are 0.
    const auto differenceAt = [&](size_t axis) -> uint64_t {
      return (given.shape()[axis] ^ operand.axes[axis].extent) | (given.strides()[axis] ^ operand.axes[axis].stride);
    };
    uint64_t difference = (std::bit_cast<uint64_t>(given.device()) ^ std::bit_cast<uint64_t>(operand.device)) |
                          (static_cast<uint32_t>(given.type()) ^ static_cast<uint32_t>(operand.type)) |
                          (given.shape().size() ^ operand.rank) | (willWrite && given.isReadOnly() ? 1 : 0) |
                          differenceAt(0);
    for (size_t axis = 1; axis < operand.rank; ++axis) difference |= differenceAt(axis);
    if ((difference | reinterpret_cast<uintptr_t>(given.memory())) == 0) [[likely]]
      return true;
    if (difference != 0) return false;
    // On a device, the work on it would have to be recorded.
    if (given.onHost()) given.memory()->await(nullptr, willWrite);
    return given.onHost();
  }

  [[gnu::always_inline]] static bool fits(const Operand& operand, const DLTensor& given, bool /*willWrite*/) {
    if (given.ndim < 0 || operand.type == DataType::kNone) return given.ndim < 0 && operand.type == DataType::kNone;
    if (!isSameDevice(given.device, operand.device) || std::cmp_not_equal(given.ndim, operand.rank) ||
        std::bit_cast<uint32_t>(given.dtype) != std::bit_cast<uint32_t>(operand.dlpackType))
      return false;
    for (size_t axis = 0; axis < operand.rank; ++axis) {
      const auto [extent, stride] = operand.axes[axis];
      if (given.shape[axis] != extent || (given.strides != nullptr && given.strides[axis] != stride && extent > 1))
        return false;
    }
    return true;
  }

  /// Takes the new addresses, unless one is misaligned, an output overlaps another tensor, or a scalar has changed.
  template <class Array>
  bool place(std::span<const Array> inputs, std::span<const Array> outputs) {
    isPlaced_ = false;
    Operand* operand = operands_.data();
    for (const Array& input : inputs) {
      if (!place(*operand++, addressOf(input))) return false;
    }
    for (const Array& output : outputs) {
      const uintptr_t start = addressOf(output);
      for (const Operand* other = operands_.data(); other != operand; ++other) {
        if (start < other->start + other->bytes && other->start < start + operand->bytes) return false;
      }
      if (!place(*operand++, start)) return false;
    }
    isPlaced_ = !hasScalars_;
    return true;
  }

  static bool place(Operand& operand, uintptr_t address) {
    auto* data = reinterpret_cast<void*>(operand.start = address);  // NOLINT(performance-no-int-to-ptr)
    if (operand.view == nullptr) [[unlikely]]
      return operand.bytes == 0 || std::memcmp(data, &operand.scalar, operand.bytes) == 0;
    operand.view->data = data;
    return (address & operand.misalignment) == 0;
  }

  [[gnu::noinline]] void call();

  std::atomic<bool> isTaken_ = false;
  bool isPlainCall_ = false;  ///< Of a function on the host, which reports nothing.
  bool isPlaced_ = false;  ///< Whether the addresses in `operands_` are all that `place` would check, and have passed.
  bool hasScalars_ = false;
  size_t outputCount_ = 0;
  size_t inputCount_ = SIZE_MAX;  ///< That, while no call is remembered.
  void* native_ = nullptr;
  std::vector<Operand> operands_;
  NodeState* node_ = nullptr;
  std::optional<Region> region_;
  const Program* program_ = nullptr;
  std::unique_ptr<transport::Stream> stream_;
  std::shared_ptr<transport::Memory> workspace_;
  std::vector<const Tensor*> given_;
};

}  // namespace ferrule::detail
