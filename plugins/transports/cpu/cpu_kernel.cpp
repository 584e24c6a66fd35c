#include "cpu_kernel.hpp"

#include <ferrule/error.hpp>

#include <algorithm>
#include <atomic>
#include <bit>
#include <chrono>
#include <cstring>
#include <string_view>
#include <vector>

#include "fibers.hpp"

namespace ferrule::cpu {
namespace {

using Seconds = std::chrono::duration<double>;
using transport::KernelArg;

/// Less work than this is done before another thread has heard of it.
constexpr Seconds kLeastSharedWork(10e-6);
constexpr int64_t kTasksPerWorker = 8;

char letterOf(const KernelArg& arg) {
  return arg.isMemory ? 'p' : arg.isFloat ? 'f' : arg.size == 4 ? 'i' : 'l';
}

const char* nameOf(char letter) {
  return letter == 'p'   ? "a pointer"
         : letter == 'f' ? "a float"
         : letter == 'i' ? "an int"
         : letter == 'l' ? "an Int64"
                         : "of a type that no argument has";
}

class Kernel final : public transport::Kernel {
 public:
  explicit Kernel(TVMBackendPackedCFunc function) : function_(function) {
    TVMValue result{};
    int code = 0;
    function(nullptr, nullptr, 0, &result, &code, nullptr);
    hasBarrier_ = result.v_str[0] == 'b';
    letters_ = result.v_str + 1;
    for (const char letter : letters_)
      codes_.push_back(letter == 'p' ? kTVMOpaqueHandle : letter == 'f' ? kTVMArgFloat : kTVMArgInt);
    values_.resize(codes_.size());
  }

  transport::LaunchLimits limits() const override { return kLimits; }

  void checkArgs(std::span<const KernelArg> args) const override {
    transport::requireArgCount(letters_.size(), args);
    for (size_t i = 0; i < args.size(); ++i) {
      if (letters_[i] != letterOf(args[i])) transport::failOnArg(i, args[i], nameOf(letters_[i]));
    }
  }

  void runThreadsBackwards() override { isBackwards_ = true; }

  void runOnHost(const transport::LaunchGeometry& geometry, std::span<const KernelArg> args,
                 const FerruleCall& call) override {
    for (size_t i = 0; i < args.size(); ++i) {
      values_[i].v_int64 = static_cast<int64_t>(args[i].bits);
      if (args[i].isFloat) values_[i].v_float64 = std::bit_cast<float>(static_cast<uint32_t>(args[i].bits));
    }
    std::ranges::copy(geometry.grid, launch_.grid);
    std::ranges::copy(geometry.block, launch_.block);
    if (__builtin_mul_overflow(int64_t{launch_.grid[0]} * launch_.grid[1], launch_.grid[2], &blocks_))
      throw Error(ErrorCode::kDevice, "the grid has more than 2^63 blocks");
    sharedLines_ = (geometry.sharedMem + sizeof(Line) - 1) / sizeof(Line);
    shared_.resize(std::max(shared_.size(), sharedLines_ * call.workers));

    const bool isSmall = call.workers == 1 || timePerBlock_ * static_cast<double>(blocks_) < kLeastSharedWork;
    blocksPerTask_ = isSmall ? blocks_ : (blocks_ - 1) / (call.workers * kTasksPerWorker) + 1;
    isTimed_ = call.workers > 1 && blocks_ > 1;
    const FerruleTask task = [](void* self, int64_t index, int32_t worker) {
      static_cast<Kernel*>(self)->runTask(index, worker);
    };
    call.parallelFor(&call, (blocks_ - 1) / blocksPerTask_ + 1, task, this);
    if (lackedMemory_.exchange(false)) throw std::bad_alloc();
  }

 private:
  struct alignas(64) Line {};

  void runTask(int64_t index, int32_t worker) noexcept try {
    FerruleCpuLaunch launch = launch_;
    launch.firstBlock = index * blocksPerTask_;
    launch.endBlock = launch.firstBlock + std::min(blocksPerTask_, blocks_ - launch.firstBlock);
    launch.sharedMem = shared_.data() + worker * sharedLines_;
    const PackedCall call{function_, values_.data(), codes_.data(), static_cast<int>(values_.size())};
    const bool isSample = isTimed_ && index == 0;
    const auto start = isSample ? std::chrono::steady_clock::now() : std::chrono::steady_clock::time_point();
    hasBarrier_ || isBackwards_ ? runOnFibers(call, launch, isBackwards_) : call(launch);
    if (isSample) timePerBlock_ = (std::chrono::steady_clock::now() - start) / static_cast<double>(launch.endBlock);
  } catch (const std::bad_alloc&) {
    lackedMemory_ = true;
  }

  TVMBackendPackedCFunc function_;
  bool hasBarrier_;
  bool isBackwards_ = false;
  std::string_view letters_;
  std::vector<int> codes_;
  Seconds timePerBlock_ = kLeastSharedWork;  ///< In the latest launch.

  std::vector<TVMValue> values_;
  FerruleCpuLaunch launch_{};
  int64_t blocks_ = 0;
  int64_t blocksPerTask_ = 0;
  bool isTimed_ = false;
  size_t sharedLines_ = 0;
  std::vector<Line> shared_;
  std::atomic<bool> lackedMemory_ = false;
};

}  // namespace

Module::Module(const transport::KernelCode& code) : functions_(code.functions) {
  if (!code.binary.empty()) {
    library_ = SharedObject::fromMemory(std::as_bytes(std::span(code.binary)));
    functions_ = library_->require<const TVMFuncRegistry*>(transport::kCpuRegistrySymbol);
  }
  if (functions_ == nullptr) throw Error(ErrorCode::kDevice, code.name + " was not compiled for the CPU");
}

std::unique_ptr<transport::Kernel> Module::kernel(const std::string& name) const {
  tvm_function_index_t index = 0;
  TVMBackendPackedCFunc function = nullptr;
  if (TVMFuncRegistry_Lookup(functions_, name.c_str(), &index) == kTvmErrorNoError)
    TVMFuncRegistry_GetByIndex(functions_, index, &function);
  if (function != nullptr) return std::make_unique<Kernel>(function);
  std::string names;
  const char* each = TVMFuncRegistry_Get0thFunctionName(functions_);
  for (index = 0; index < TVMFuncRegistry_GetNumFuncs(functions_); ++index, each += std::strlen(each) + 1) {
    if (functions_->funcs[index] != nullptr) names += (names.empty() ? "; it has " : ", ") + std::string(each);
  }
  throw Error(ErrorCode::kPlugin, "the module has no such kernel" + names);
}

}  // namespace ferrule::cpu
