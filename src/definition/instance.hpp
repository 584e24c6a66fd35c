#pragma once

#include <ferrule/device.hpp>
#include <ferrule/layout.hpp>
#include <ferrule/operator.hpp>
#include <ferrule/registry.hpp>

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "definition/machine.hpp"
#include "format/format.hpp"
#include "registry/resources.hpp"

namespace ferrule::detail {

class PlanRecorder;

/// All that an operator's definition depends on, beside its fields and constants.
struct Signature {
  std::vector<InputKind> inputs;
  size_t outputCount = 0;  ///< 0 leaves it to the operator.
  TensorLayout layout = TensorLayout::kPlanar;
};

/// What `plan` was made for.
FERRULE_API Signature signatureOf(const Plan& plan);

inline InputKind kindOf(const Tensor& input) {
  if (!input) return {};
  const auto length = static_cast<int32_t>(std::min<size_t>(input.count(), INT32_MAX));
  return {true, input.type(), static_cast<int32_t>(input.shape().size()), length};
}

inline Signature signatureOf(std::span<const Tensor> inputs) {
  Signature signature;
  std::ranges::transform(inputs, std::back_inserter(signature.inputs), kindOf);
  return signature;
}

/// A plan, and the code of each of its tactics.
struct FERRULE_API PlanWithCode {
  struct Code {
    FerruleRun run = nullptr;
    const FerruleModule* module = nullptr;
  };

  transport::KernelCode kernelCode(size_t tactic) const;
  bool suits(size_t tactic, const Machine& machine) const;
  /// The tactics that can run on `machine`, the default first. On the CPU, those written for it precede the portable.
  std::vector<size_t> tacticsFor(const Machine& machine) const;

  Plan plan;
  std::vector<Code> code;
  std::vector<std::string> uris;            ///< Its creator's.
  bool rankGuessed = false;                 ///< Or a list's length.
  std::optional<int32_t> layoutPreference;  ///< Of an operator that has both layouts.
};

/// An operator with its fields set. It keeps its library mapped.
class FERRULE_API Instance {
 public:
  /// `constants` may have a tensor for each input that is a constant of the model.
  Instance(CreatorHandle creator, const Fields& fields, std::vector<Tensor> constants = {});
  /// The same from an engine file. It leaves `fields()` empty.
  Instance(CreatorHandle creator, const std::vector<format::FieldT>& stored, std::vector<Tensor> constants);
  ~Instance();
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;

  const CreatorHandle& creator() const { return creator_; }
  const void* self() const { return self_; }
  /// Every field, with the defaults filled in.
  const Fields& fields() const { return fields_; }

  /// Throws where the operator refuses these inputs. Thread-safe.
  PlanWithCode define(const Signature& signature) const;
  /// The same in the memory of `recorder`, and not yet validated.
  PlanWithCode& define(const Signature& signature, PlanRecorder& recorder, std::string_view onlyTactic = {}) const;

  /// Whether it prepares for one tactic and device, so that another needs an instance of its own.
  bool preparesTactic() const;

  /// Call it once, before the first run, with the plan of the tactic that will run. Gives the constant inputs that the
  /// operator will not read again.
  std::vector<size_t> prepare(const Plan& plan, DLDevice device);

  /// Writes the bytes of one of those.
  void restore(size_t input, void* bytes) const;

 private:
  void create(const Fields& fields);
  void create(const FerruleField* fields);

  CreatorHandle creator_;
  HostServices host_;
  Fields fields_;
  std::vector<Tensor> constants_;
  void* self_ = nullptr;
};

}  // namespace ferrule::detail
