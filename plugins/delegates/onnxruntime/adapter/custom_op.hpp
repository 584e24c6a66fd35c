/// The adapter to ONNX Runtime's custom operators, for the delegate and the custom-operator library. It links nothing
/// of Ferrule's.
#pragma once

#include <ferrule/abi.h>
#include <onnxruntime_c_api.h>

#include <array>
#include <climits>
#include <functional>
#include <memory>
#include <memory_resource>
#include <span>
#include <string>
#include <vector>

namespace ferrule::ort {

/// One call of a kernel.
class KernelCall {
 public:
  KernelCall(const OrtApi& api, OrtKernelContext& context);

  /// One for each input that the node lists; `ndim` is -1 where it skips one. They claim to be on the CPU.
  std::span<DLTensor> inputs() { return inputs_; }
  std::span<const OrtValue* const> inputValues() const { return values_; }
  OrtKernelContext& context() const { return context_; }

  /// Null for an output that the node does not list.
  OrtValue* output(size_t index, std::span<const int64_t> shape) const;
  void* dataOf(OrtValue& value) const;

  /// The CUstream of a GPU's provider; null is the default one.
  void* computeStream() const;

  /// The session's thread pool, as `count` workers.
  FerruleThreads threads(int32_t count);

 private:
  const OrtApi& api_;
  OrtKernelContext& context_;
  std::array<std::byte, 2048> stack_;
  std::pmr::monotonic_buffer_resource arena_{stack_.data(), stack_.size()};
  std::pmr::vector<const OrtValue*> values_{&arena_};
  std::pmr::vector<FerruleResult> described_{&arena_};
  std::pmr::vector<DLTensor> inputs_{&arena_};
};

/// Computes one node, on any number of threads at once. It may throw.
using Kernel = std::function<void(KernelCall&)>;

/// What ONNX Runtime is told of an operator. Its functions may throw.
struct OpSpec {
  struct Port {
    int32_t type = 0;  ///< 0 is any.
    bool optional = false;
    bool onHost = false;  ///< Also where the provider is a GPU's.
  };

  std::string name;
  std::vector<Port> inputs = {};
  std::vector<Port> outputs = {};
  int firstOpset = 1;
  int lastOpset = INT_MAX;
  const char* provider = nullptr;  ///< Null is the CPU's.
  std::function<Kernel(const OrtKernelInfo&)> makeKernel = {};
  std::function<void(OrtShapeInferContext&)> inferShapes = {};
};

/// Must outlive the sessions that use it.
class CustomOp : public OrtCustomOp {
 public:
  CustomOp(const OrtApi& api, OpSpec spec);

 private:
  static const CustomOp& of(const OrtCustomOp* op) { return *static_cast<const CustomOp*>(op); }

  const OrtApi* api_;
  OpSpec spec_;
};

}  // namespace ferrule::ort
