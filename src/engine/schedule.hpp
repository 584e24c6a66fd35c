/// Orders a graph's work and copies, and plans its memory. The result depends on no shape.
#pragma once

#include <ferrule/tensor.hpp>

#include <cstdint>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

#include "engine/format.hpp"

namespace ferrule::detail {

/// Its names and its steps' operands point into an engine file's description, or wherever its maker keeps them.
struct Graph {
  struct Value {
    std::string_view name;
    DataType type = DataType::kNone;
    int64_t typicalBytes = 0;
    int32_t constant = -1;  ///< Among `constants`.
  };

  struct Step {
    std::span<const int32_t> inputs;  ///< -1 for an absent one.
    std::span<const int32_t> outputs;
    bool onDevice = false;
    const Plan* plan = nullptr;  ///< Null for a delegate.
  };

  /// `constant` may be absent.
  int32_t addValue(std::string_view name, DataType type, int64_t typicalBytes, const Tensor& constant) {
    values.push_back({name, type, typicalBytes, constant ? static_cast<int32_t>(constants.size()) : -1});
    if (constant) constants.push_back(constant);
    return static_cast<int32_t>(values.size() - 1);
  }

  std::vector<Value> values;
  std::vector<Tensor> constants;
  std::vector<int32_t> inputs;
  std::vector<int32_t> outputs;
  std::vector<Step> steps;
};

struct Schedule {
  /// A value on one side: the host or the device.
  struct Register {
    int32_t value = 0;
    bool onDevice = false;
    int32_t slot = -1;        ///< -1 for a constant and for a delegate's result, which bring their own memory.
    int32_t output = -1;      ///< The engine's output that it can be computed straight into.
    int32_t stridedAxes = 0;  ///< How many leading axes every reader takes with any stride.
  };

  struct Instruction {
    enum class Kind : uint8_t {
      kInput,  ///< Makes engine input `index` readable on a side, by a copy only where it is not.
      kCopy,
      kStep,
    };
    Kind kind = Kind::kStep;
    size_t index = 0;
    std::span<const int32_t> inputs;  ///< Registers; -1 for an absent one.
    std::span<const int32_t> outputs;
  };

  /// A buffer that registers with separate lifetimes share. It grows to the largest of them.
  struct Slot {
    bool onDevice = false;
    int64_t typicalBytes = 0;
  };

  std::vector<Register> registers;
  std::vector<Instruction> instructions;
  std::vector<Slot> slots;
  std::vector<int32_t> outputs;         ///< Registers.
  std::unique_ptr<int32_t[]> operands;  ///< What the instructions point into.
};

/// Throws if a value is read before it is made, or made twice.
/// With `sidesShare`, a copy between the sides may be a view, so its source lives as long as it does.
FERRULE_API Schedule makeSchedule(const Graph& graph, bool sidesShare);

}  // namespace ferrule::detail
