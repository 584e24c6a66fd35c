#include "cuda_kernel.hpp"

#include <array>
#include <vector>

namespace ferrule::cuda {
namespace {

int attributeOf(CUfunction function, CUfunction_attribute attribute) {
  int value = 0;
  check(api().cuFuncGetAttribute(&value, attribute, function), "cuFuncGetAttribute");
  return value;
}

/// Gives null, and adds the reason to `refusals`, where the driver does not take the image.
CUmodule tryLoad(const std::string& image, const char* form, std::string& refusals) {
  std::array<char, 2048> messages{};
  std::array options{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
  std::array<void*, 2> values{messages.data(), reinterpret_cast<void*>(messages.size() - 1)};  // NOLINT(*-int-to-ptr)
  CUmodule module = nullptr;
  const CUresult result =
      api().cuModuleLoadDataEx(&module, image.c_str(), options.size(), options.data(), values.data());
  if (result == CUDA_SUCCESS) return module;
  refusals += std::string("\n  the driver refused its ") + form + ": " + nameOf(result) + " " + messages.data();
  return nullptr;
}

}  // namespace

int driverMajor() {
  int version = 0;
  check(api().cuDriverGetVersion(&version), "cuDriverGetVersion");
  return version / 1000;
}

const Nvrtc* driversCompiler() {
  return Nvrtc::find(std::min(driverMajor(), CUDA_VERSION / 1000));
}

Kernel::Kernel(CUcontext context, CUfunction function, const transport::LaunchLimits& limits)
    : context_(context), function_(function), limits_(limits) {
  limits_.threadsPerBlock = attributeOf(function, CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK);
  limits_.sharedMem -= attributeOf(function, CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES);
  sharedMemAllowed_ = attributeOf(function, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES);
}

void Kernel::checkArgs(std::span<const transport::KernelArg> args) const {
  const ContextScope scope(context_);
  std::vector<size_t> sizes;
  for (size_t offset = 0, size = 0;
       api().cuFuncGetParamInfo(function_, sizes.size(), &offset, &size) == CUDA_SUCCESS;) {
    sizes.push_back(size);
  }
  transport::requireArgCount(sizes.size(), args);
  for (size_t i = 0; i < args.size(); ++i) {
    if (sizes[i] != args[i].size) transport::failOnArg(i, args[i]);
  }
}

CUfunction Kernel::function(uint32_t sharedMem) {
  // Past 48 KiB a function must opt in. Every context's Kernel shares the function, so each asks for the same: all.
  if (sharedMem > sharedMemAllowed_) {
    check(api().cuFuncSetAttribute(function_, CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
                                   static_cast<int>(limits_.sharedMem)),
          "cuFuncSetAttribute");
    sharedMemAllowed_ = limits_.sharedMem;
  }
  return function_;
}

Module::Module(const transport::KernelCode& code, std::shared_ptr<CUctx_st> context,
               const transport::TransportInfo& info)
    : context_(std::move(context)), limits_(info.limits) {
  const ContextScope scope(context_.get());
  std::string refusals;
  if (!code.binary.empty()) module_ = tryLoad(code.binary, "cubin", refusals);
  if (module_ == nullptr && !code.ptx.empty()) module_ = tryLoad(code.ptx, "PTX", refusals);
  if (module_ == nullptr && !code.source.empty()) {
    if (const Nvrtc* compiler = driversCompiler()) {
      const std::string cubin = compiler->toCubin(code, info.architecture);
      module_ = tryLoad(cubin.empty() ? compiler->toPtx(code) : cubin, "compiled source", refusals);
    } else {
      refusals +=
          "\n  compiling its source needs NVRTC for CUDA " + std::to_string(driverMajor()) + ", which is not installed";
    }
  }
  if (module_ == nullptr)
    throw Error(ErrorCode::kCompilation, code.name + " cannot be loaded on " + info.uri + refusals);
  owned_ = ownInContext(context_.get(), module_, api().cuModuleUnload);
}

std::unique_ptr<transport::Kernel> Module::kernel(const std::string& name) const {
  const ContextScope scope(context_.get());
  CUfunction function = nullptr;
  const CUresult result = api().cuModuleGetFunction(&function, module_, name.c_str());
  if (result == CUDA_ERROR_NOT_FOUND) throw Error(ErrorCode::kPlugin, "the module has no such kernel");
  check(result, "cuModuleGetFunction");
  return std::make_unique<Kernel>(context_.get(), function, limits_);
}

}  // namespace ferrule::cuda
