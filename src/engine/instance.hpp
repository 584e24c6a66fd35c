#pragma once

#include <ferrule/device.hpp>
#include <ferrule/registry.hpp>

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "engine/format.hpp"
#include "registry/resources.hpp"

namespace ferrule::detail {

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
  /// The tactics that can run on `device`, the default first.
  std::vector<size_t> tacticsFor(const transport::Device& device) const;

  Plan plan;
  std::vector<Code> code;
  std::vector<std::string> uris;  ///< Its creator's.
  bool rankGuessed = false;
};

/// An operator with its fields set. It keeps its library mapped.
class FERRULE_API Instance {
 public:
  Instance(CreatorHandle creator, const Fields& fields);
  ~Instance();
  Instance(const Instance&) = delete;
  Instance& operator=(const Instance&) = delete;

  const CreatorHandle& creator() const { return creator_; }
  const void* self() const { return self_; }
  /// Every field, with the defaults filled in.
  const Fields& fields() const { return fields_; }

  /// Throws where the operator refuses these inputs. Thread-safe.
  Definition define(std::span<const InputSignature> inputs) const;

  /// `constants` has an absent tensor for each input that is none. Call it once, before the first run.
  void prepare(std::vector<Tensor> constants);

 private:
  CreatorHandle creator_;
  HostServices host_;
  Fields fields_;
  std::vector<Tensor> constants_;
  void* self_ = nullptr;
};

}  // namespace ferrule::detail
