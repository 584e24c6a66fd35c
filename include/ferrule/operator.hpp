#pragma once

#include <ferrule/engine.hpp>
#include <ferrule/export.hpp>
#include <ferrule/expr_pool.hpp>
#include <ferrule/fields.hpp>
#include <ferrule/tensor.hpp>

#include <memory>
#include <span>
#include <string>
#include <vector>

namespace ferrule {

struct OperatorOptions {
  RuntimeOptions runtime = {};
  std::string version = {};  ///< By default the highest.
  std::string tactic = {};   ///< By default the operator's first for the device.
  /// By input, the host tensors that every call will pass unchanged, which the operator may prepare once.
  std::vector<Tensor> constants = {};
};

/// What is known of an input. Where its type or rank is not, the operator's first choice is assumed.
struct InputKind {
  bool present = false;
  DataType type = DataType::kNone;
  int32_t rank = FERRULE_ANY_RANK;
  int32_t length = -1;  ///< Its number of elements, which matters to an operator that reads it as a list.

  bool operator==(const InputKind&) const = default;
};

/// What an operator declares for one set of input types and ranks. Formulas are named by their index.
struct Declaration {
  struct Output {
    DataType type;
    std::vector<int32_t> dims;
  };
  struct Requirement {
    int32_t condition;
    std::string message;
  };

  std::vector<Formula> formulas;
  std::vector<Output> outputs;
  std::vector<Requirement> requirements;
  bool rankGuessed = false;  ///< If so, the outputs' dimensions may not be those of a run.
};

/// One call from another runtime, which lends its threads, its stream and the outputs' memory.
class FERRULE_API HostCall {
 public:
  virtual ~HostCall() = default;

  /// Dense memory on `device` for an output, at its final shape; or an absent tensor, if the host has no use for it.
  virtual Tensor output(size_t index, DataType type, const Shape& shape) = 0;

  DLDevice device = kHost;
  void* stream = nullptr;       ///< With one, work may still be enqueued when the call returns.
  FerruleThreads threads = {};  ///< Without `run`, Ferrule's own.
};

/// The name of CUDA's default stream, which other runtimes call null. To Ferrule, null is a stream of its own.
inline void* cudaDefaultStream() {
  return reinterpret_cast<void*>(1);  // NOLINT(performance-no-int-to-ptr)
}

/// One operator, without a model. It runs on the device of its inputs. Thread-safe; copies share it.
class FERRULE_API Operator {
 public:
  /// `name` is "Name" or "domain::Name". A bare name is also looked for in the domain `ferrule`.
  explicit Operator(const std::string& name, const Fields& fields = {}, const OperatorOptions& options = {});

  /// From an operator's creator, which makes the version and the plugins in `options` needless.
  explicit Operator(const CreatorHandle& creator, const Fields& fields = {}, const OperatorOptions& options = {});

  /// An absent tensor skips an optional input. `buffers` and `stream` are as in `Context::run`, but a call whose
  /// kernels can report a fault waits for them.
  std::vector<Tensor> operator()(const std::vector<Tensor>& inputs, const std::vector<Tensor>& buffers = {},
                                 void* stream = nullptr) const;

  /// The same, into a vector whose memory is used again.
  void run(std::span<const Tensor> inputs, std::span<const Tensor> buffers, std::vector<Tensor>& results,
           void* stream = nullptr) const;

  /// The same, where each output has a buffer of exactly its shape. This is the cheapest call: one that is laid out as
  /// the one before goes straight to the operator's code.
  void runInto(std::span<const Tensor> inputs, std::span<const Tensor> outputs, void* stream = nullptr) const;

  /// Takes that short way with writable outputs that are described by DLPack, if it is open: otherwise it does nothing,
  /// and gives false. An absent input has -1 axes.
  bool repeat(std::span<const DLTensor> inputs, std::span<const DLTensor> outputs, void* stream = nullptr) const;

  /// As `run`, on the host's device and into its memory.
  void run(std::span<const Tensor> inputs, HostCall& host) const;

  /// Runs nothing. Throws where the operator refuses such inputs.
  Declaration declare(std::span<const InputKind> inputs) const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace ferrule
