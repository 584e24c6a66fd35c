#pragma once

#include <ferrule/device.hpp>
#include <ferrule/profiler.hpp>
#include <ferrule/tensor.hpp>

#include <array>
#include <deque>
#include <map>
#include <memory>
#include <span>
#include <vector>

#include "binding/program.hpp"
#include "execution/destination.hpp"
#include "execution/region.hpp"
#include "execution/transfers.hpp"

namespace ferrule::detail {

/// Executes a program, which must outlive it, for one thread at a time.
class FERRULE_API Runner {
 public:
  explicit Runner(const Program& program);
  ~Runner();
  Runner(const Runner&) = delete;
  Runner& operator=(const Runner&) = delete;

  /// `inputs` have the program's types. With `stream`, work may still be enqueued on return. `buffers` are those of the
  /// destination's that others may have work on.
  void run(std::span<const Tensor> inputs, Destination& destination, const FerruleThreads& threads,
           void* stream = nullptr, std::span<const Tensor> buffers = {});

  /// Runs with a `CallerDestination`. `results` may be the memory of `inputs` or `buffers`.
  void run(std::span<const Tensor> inputs, std::span<const Tensor> buffers, std::span<Tensor> results, void* stream,
           std::span<const TensorSpec> specs = {});

  /// Waits for the stream, and reads the reports that its kernels wrote.
  void synchronize() { transfers_.synchronize(); }

  /// Whether a kernel that may have reported a fault has not been waited for.
  bool hasUnreadReports() const { return transfers_.hasUnreadReports(); }

  size_t memoryBytes() const;
  uint64_t bytesCopied() const { return transfers_.bytesCopied(); }

 private:
  using Instruction = Schedule::Instruction;

  struct Register {
    const Tensor* tensor = nullptr;  ///< `own`, a constant, or a tensor of the caller's.
    const Region* sizer = nullptr;   ///< The region that has yet to tell its data-dependent size,
    size_t sizersOutput = 0;         ///< and which of that's outputs it is.
    bool isDelivered = false;
    bool isView = false;             ///< Whether `own` is another side's memory, until the run ends.
    const Tensor* placed = nullptr;  ///< The output's memory, where it has been asked for.
    FerruleResult* lent = nullptr;   ///< A delegate's memory, until the run ends.
    const BoundDelegate* lender = nullptr;
    Tensor own;
  };

  void execute(std::span<const Tensor> inputs, Destination& destination, const FerruleThreads& threads);
  void perform(const Instruction& instruction, std::span<const Tensor> inputs, Destination& destination,
               const FerruleThreads& threads);
  void bring(const Instruction& instruction, std::span<const Tensor> inputs);
  /// In runner_profile.cpp.
  [[gnu::cold]] void executeProfiled(Profiler& profiler, std::span<const Tensor> inputs, Destination& destination,
                                     const FerruleThreads& threads);
  /// Lays a region out and gives it its memory, so that its nodes can run.
  Region& prepareRegion(const Instruction& instruction, Destination& destination, const FerruleThreads& threads);
  void runDelegate(const Instruction& step, Destination& destination);
  void readSize(Register& target);
  /// A delegate has a stream of its own, so everything before it on this one must be done.
  void handOverDevice();
  void deliver(size_t output, Destination& destination);
  void finishRun() noexcept;
  void abandonRun() noexcept;

  const Tensor& read(int32_t index) {
    if (registers_[index].sizer != nullptr) readSize(registers_[index]);
    return *registers_[index].tensor;
  }

  const Tensor& allocate(int32_t index, const Shape& shape);
  bool viewAs(int32_t index, const Tensor& source);
  const Tensor& placeOutput(int32_t index, const Shape& shape, bool isDataDependent, Destination& destination);

  const Program& program_;
  Transfers transfers_;
  std::vector<Register> registers_;
  std::vector<std::shared_ptr<transport::Memory>> slots_;
  std::array<std::shared_ptr<transport::Memory>, 2> arenas_;  ///< Of the host and the device; all regions use them.
  std::deque<Region> regions_;
  std::map<size_t, std::vector<FerruleResult>> delegateResults_;  ///< By step.
  bool borrowsFromDevice_ = false;  ///< Whether a run copies from a delegate's device memory, which it then releases.
  std::vector<int32_t> borrowers_;
  std::vector<const Tensor*> operands_;
  std::vector<DLTensor> views_;
  std::vector<Tensor> results_;
};

}  // namespace ferrule::detail
