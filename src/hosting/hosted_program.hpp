#pragma once

#include <ferrule/operator.hpp>

#include <memory>
#include <span>
#include <vector>

#include "binding/program.hpp"
#include "core/pool.hpp"

namespace ferrule::detail {

/// A program that is called without a context: by another runtime, a delegate or a user of `Operator`. Absent inputs
/// are skipped. A call whose kernels can report a fault waits for them, since nobody would hear of it later.
/// Thread-safe.
class HostedProgram {
 public:
  explicit HostedProgram(std::unique_ptr<const Program> program);
  ~HostedProgram();
  HostedProgram(const HostedProgram&) = delete;
  HostedProgram& operator=(const HostedProgram&) = delete;

  const Program& program() const { return *program_; }

  /// Into the host's memory, on its threads and its stream.
  void run(std::span<const Tensor> inputs, HostCall& host) const;
  void run(std::span<const DLTensor> inputs, HostCall& host) const;

  /// As `Context::run`. Without `results`, it says whether each output has filled a buffer.
  bool run(std::span<const Tensor> inputs, std::span<const Tensor> buffers, std::vector<Tensor>* results,
           void* stream) const;

 private:
  class Caller;

  std::unique_ptr<const Program> program_;
  mutable Pool<Caller> callers_;
};

}  // namespace ferrule::detail
