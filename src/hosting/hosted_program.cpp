#include "hosting/hosted_program.hpp"

#include <algorithm>

#include "execution/runner.hpp"

namespace ferrule::detail {
namespace {

/// Outputs in another runtime's memory.
class HostDestination final : public Destination {
 public:
  HostDestination(HostCall& host, const Program& program, std::span<Tensor> outputs)
      : host_(host), program_(program), outputs_(outputs) {}
  ~HostDestination() override { std::ranges::fill(outputs_, Tensor()); }
  HostDestination(const HostDestination&) = delete;
  HostDestination& operator=(const HostDestination&) = delete;

  bool wantsDevice(size_t /*output*/) const override { return host_.device.device_type != kDLCPU; }

  const Tensor& place(size_t output, DataType type, const Shape& shape) override {
    Tensor& placed = outputs_[output] = host_.output(output, type, shape);
    if (placed) return placed;
    hasScratch = true;
    return placed = program_.device->empty(type, shape);
  }

  bool hasScratch = false;

 private:
  HostCall& host_;
  const Program& program_;
  std::span<Tensor> outputs_;
};

}  // namespace

/// One call at a time.
class HostedProgram::Caller {
 public:
  explicit Caller(const Program& program)
      : program_(program), runner_(program), outputs_(program.flow.outputs.size()) {}

  void run(std::span<const Tensor> inputs, HostCall& host) {
    HostDestination destination(host, program_, outputs_);
    const FerruleThreads& threads = host.threads.run != nullptr ? host.threads : program_.threads;
    withPresent(inputs, [&](auto present) { runner_.run(present, destination, threads, host.stream); });
    if (destination.hasScratch) runner_.synchronize();
  }

  void run(std::span<const DLTensor> inputs, HostCall& host) {
    views_.clear();
    for (const DLTensor& input : inputs) views_.emplace_back(input);
    run(views_, host);
  }

  bool run(std::span<const Tensor> inputs, std::span<const Tensor> buffers, std::vector<Tensor>* results,
           void* stream) {
    std::vector<Tensor>& made = results != nullptr ? *results : outputs_;
    made.resize(outputs_.size());
    withPresent(inputs, [&](auto present) { runner_.run(present, buffers, made, stream); });
    if (results != nullptr) return true;
    const bool areFilled = std::ranges::equal(made, buffers, [](const Tensor& result, const Tensor& buffer) {
      return buffer && result.shape() == buffer.shape();
    });
    std::ranges::fill(made, Tensor());
    return areFilled;
  }

 private:
  template <class Run>
  void withPresent(std::span<const Tensor> inputs, const Run& run) {
    std::vector<Tensor> present;
    const bool hasGaps = inputs.size() != program_.flow.inputs.size();
    if (hasGaps) std::ranges::copy_if(inputs, std::back_inserter(present), &Tensor::operator bool);
    run(hasGaps ? std::span<const Tensor>(present) : inputs);
    if (runner_.hasUnreadReports()) runner_.synchronize();
  }

  const Program& program_;
  Runner runner_;
  std::vector<Tensor> views_;
  std::vector<Tensor> outputs_;
};

HostedProgram::HostedProgram(std::unique_ptr<const Program> program) : program_(std::move(program)) {}

HostedProgram::~HostedProgram() = default;

void HostedProgram::run(std::span<const Tensor> inputs, HostCall& host) const {
  callers_.borrow(*program_)->run(inputs, host);
}

void HostedProgram::run(std::span<const DLTensor> inputs, HostCall& host) const {
  callers_.borrow(*program_)->run(inputs, host);
}

bool HostedProgram::run(std::span<const Tensor> inputs, std::span<const Tensor> buffers, std::vector<Tensor>* results,
                        void* stream) const {
  return callers_.borrow(*program_)->run(inputs, buffers, results, stream);
}

}  // namespace ferrule::detail
