#pragma once

#include <ferrule/device.hpp>
#include <ferrule/registry.hpp>

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/format.hpp"
#include "engine/machine.hpp"
#include "registry/resources.hpp"

namespace ferrule::detail {

class DefinitionBuilder;

/// What is known of an input. Where its type or rank is not, the operator's first choice is assumed.
struct InputSignature {
  bool present = false;
  DataType type = DataType::kNone;
  int32_t rank = FERRULE_ANY_RANK;

  bool operator==(const InputSignature&) const = default;
};

inline InputSignature signatureOf(const Tensor& input) {
  return input ? InputSignature{true, input.type(), static_cast<int32_t>(input.shape().size())} : InputSignature();
}

/// A plan, and the code of each of its tactics.
struct FERRULE_API Definition {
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
  std::vector<std::string> uris;  ///< Its creator's.
  bool rankGuessed = false;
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
  Definition define(std::span<const InputSignature> inputs) const;
  /// The same in the memory of `builder`, and not yet validated.
  Definition& define(std::span<const InputSignature> inputs, DefinitionBuilder& builder,
                     std::string_view onlyTactic = {}) const;

  /// Call it once, before the first run, with the number of inputs that the operator declares.
  void prepare(size_t inputCount);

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
