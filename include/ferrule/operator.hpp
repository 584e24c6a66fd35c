#pragma once

#include <ferrule/engine.hpp>
#include <ferrule/export.hpp>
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
};

/// One operator, without a model. It runs on the device of its inputs. Thread-safe; copies share it.
class FERRULE_API Operator {
 public:
  /// `name` is "Name" or "domain::Name". A bare name is also looked for in the domain `ferrule`.
  explicit Operator(const std::string& name, const Fields& fields = {}, const OperatorOptions& options = {});

  /// An absent tensor skips an optional input. `buffers` and `stream` are as in `Context::run`, but a call whose
  /// kernels can report a fault waits for them.
  std::vector<Tensor> operator()(const std::vector<Tensor>& inputs, const std::vector<Tensor>& buffers = {},
                                 void* stream = nullptr) const;

  /// The same, into a vector whose memory is used again.
  void run(std::span<const Tensor> inputs, std::span<const Tensor> buffers, std::vector<Tensor>& results,
           void* stream = nullptr) const;

 private:
  class State;
  std::shared_ptr<State> state_;
};

}  // namespace ferrule
