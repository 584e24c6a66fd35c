/// The steps of an engine or of a guest, and the tensors between them.
#pragma once

#include <ferrule/tensor.hpp>

#include <span>
#include <string_view>
#include <vector>

#include "format/engine_file.hpp"

namespace ferrule::detail {

/// Its names and plans point into an engine file's description, or wherever its maker keeps them.
struct FERRULE_API Dataflow {
  struct Value {
    std::string_view name;
    DataType type = DataType::kNone;
    int64_t typicalBytes = 0;
    int32_t constant = -1;  ///< Among `constants`.
  };

  struct Step {
    std::vector<int32_t> inputs;  ///< -1 for an absent one.
    std::vector<int32_t> outputs;
    bool onDevice = false;
    const Plan* plan = nullptr;  ///< Null for a delegate.
    bool isEarly = false;        ///< This and the next are as in format.fbs.
    int32_t replaces = 0;
  };

  /// With the stored plans.
  static Dataflow of(const EngineFile& file, const format::TargetT& target);
  static Dataflow of(const EngineFile& file, const format::TargetT& target, const format::GuestT& guest);

  /// One operator, whose present inputs that are not among `constants` are the inputs of the whole.
  static Dataflow of(const Plan& plan, bool onDevice, const std::vector<Tensor>& constants = {});

  /// `constant` may be absent.
  int32_t addValue(std::string_view name, DataType type, int64_t typicalBytes, const Tensor& constant);

  std::vector<Value> values;
  std::vector<Tensor> constants;
  std::vector<int32_t> inputs;
  std::vector<int32_t> outputs;
  std::vector<Step> steps;
};

}  // namespace ferrule::detail
