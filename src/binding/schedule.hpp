/// Groups a dataflow's operators into regions, and orders those, the delegated parts and the copies between the host
/// and the device. The result depends on no shape.
#pragma once

#include <vector>

#include "binding/dataflow.hpp"
#include "binding/strides.hpp"

namespace ferrule::detail {

/// Operators that run one after another on one side, and whose shapes all follow from the region's inputs.
struct RegionGraph {
  struct Tensor {
    int32_t value = 0;
    DataType type = DataType::kNone;
    int32_t input = -1;         ///< Its position among the region's inputs,
    int32_t output = -1;        ///< or among its outputs.
    bool isHostValue = false;   ///< Of an input: whether shapes may depend on its contents.
    bool channelsLast = false;  ///< Of an input: whether an earlier region wrote it so.
    StrideRule readers = {};
  };

  struct Node {
    size_t step = 0;
    std::vector<int32_t> inputs;  ///< Tensors; -1 for an absent one.
    std::vector<int32_t> outputs;
  };

  std::vector<Tensor> tensors;
  std::vector<Node> nodes;
  std::vector<int32_t> inputs;
  std::vector<int32_t> outputs;
  bool onDevice = false;
};

struct Schedule {
  /// A value that enters or leaves a region or a part, on one side: the host or the device.
  struct Register {
    int32_t value = 0;
    bool onDevice = false;
    int32_t slot = -1;    ///< -1 for a constant and for a delegate's result, which bring their own memory.
    int32_t output = -1;  ///< The engine's output that it can be computed straight into.
    int32_t stridedAxes = FERRULE_MAX_RANK;  ///< How many leading axes every reader takes with any stride.
    bool channelsLast = false;
    bool isShapeOnly = false;  ///< Whether it is an engine's input, wherever that is, of which no data is read.
  };

  struct Instruction {
    enum class Kind : uint8_t {
      kInput,  ///< Makes engine input `index` readable on a side, by a copy only where it is not.
      kCopy,
      kRegion,
      kDelegate,  ///< `index` is a step.
    };

    Kind kind = Kind::kRegion;
    size_t index = 0;
    std::vector<int32_t> inputs;  ///< Registers.
    std::vector<int32_t> outputs;
  };

  /// A buffer that registers with separate lifetimes share. It grows to the largest of them.
  struct Slot {
    bool onDevice = false;
    int64_t typicalBytes = 0;
  };

  std::vector<RegionGraph> regions;
  std::vector<Register> registers;
  std::vector<Instruction> instructions;
  std::vector<Slot> slots;
  std::vector<int32_t> outputs;  ///< Registers.
};

struct ScheduleOptions {
  /// Whether a copy between the sides may be a view, so that its source must live as long as it does.
  bool sidesShare = false;
  /// Whether the device can address a piece of a buffer. If not, each of its operators is a region.
  bool deviceHasArenas = true;
};

/// Throws if a value is read before it is made, or made twice.
FERRULE_API Schedule makeSchedule(const Dataflow& flow, const ScheduleOptions& options = {});

}  // namespace ferrule::detail
