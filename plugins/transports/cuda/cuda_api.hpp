/// The CUDA driver, opened at run time.
#pragma once

#include <cuda.h>
#include <ferrule/error.hpp>
#include <ferrule/shared_object.hpp>

#include <string>

namespace ferrule::cuda {

struct Api {
  SharedObject library = SharedObject::driver("libcuda.so.1");
  FERRULE_IMPORT(library, cuCtxGetCurrent);
  FERRULE_IMPORT(library, cuCtxGetDevice);
  FERRULE_IMPORT(library, cuCtxPopCurrent);
  FERRULE_IMPORT(library, cuCtxPushCurrent);
  FERRULE_IMPORT(library, cuCtxSynchronize);
  FERRULE_IMPORT(library, cuDestroyExternalMemory);
  FERRULE_IMPORT(library, cuDeviceGet);
  FERRULE_IMPORT(library, cuDeviceGetAttribute);
  FERRULE_IMPORT(library, cuDeviceGetCount);
  FERRULE_IMPORT(library, cuDeviceGetName);
  FERRULE_IMPORT(library, cuDeviceGetUuid);
  FERRULE_IMPORT(library, cuDevicePrimaryCtxRelease);
  FERRULE_IMPORT(library, cuDevicePrimaryCtxRetain);
  FERRULE_IMPORT(library, cuDriverGetVersion);
  FERRULE_IMPORT(library, cuEventCreate);
  FERRULE_IMPORT(library, cuEventDestroy);
  FERRULE_IMPORT(library, cuEventRecord);
  FERRULE_IMPORT(library, cuEventQuery);
  FERRULE_IMPORT(library, cuEventSynchronize);
  FERRULE_IMPORT(library, cuExternalMemoryGetMappedBuffer);
  FERRULE_IMPORT(library, cuFuncGetAttribute);
  FERRULE_IMPORT(library, cuFuncGetParamInfo);
  FERRULE_IMPORT(library, cuFuncSetAttribute);
  FERRULE_IMPORT(library, cuGetErrorName);
  FERRULE_IMPORT(library, cuGraphAddKernelNode);
  FERRULE_IMPORT(library, cuGraphAddMemcpyNode);
  FERRULE_IMPORT(library, cuGraphCreate);
  FERRULE_IMPORT(library, cuGraphDestroy);
  FERRULE_IMPORT(library, cuGraphExecDestroy);
  FERRULE_IMPORT(library, cuGraphExecKernelNodeSetParams);
  FERRULE_IMPORT(library, cuGraphExecMemcpyNodeSetParams);
  FERRULE_IMPORT(library, cuGraphInstantiate);
  FERRULE_IMPORT(library, cuGraphLaunch);
  FERRULE_IMPORT(library, cuImportExternalMemory);
  FERRULE_IMPORT(library, cuInit);
  FERRULE_IMPORT(library, cuLaunchKernel);
  FERRULE_IMPORT(library, cuMemAlloc);
  FERRULE_IMPORT(library, cuMemFree);
  FERRULE_IMPORT(library, cuMemHostGetDevicePointer);
  FERRULE_IMPORT(library, cuMemHostRegister);
  FERRULE_IMPORT(library, cuMemHostUnregister);
  FERRULE_IMPORT(library, cuMemcpyDtoDAsync);
  FERRULE_IMPORT(library, cuMemcpyDtoHAsync);
  FERRULE_IMPORT(library, cuMemcpyHtoDAsync);
  FERRULE_IMPORT(library, cuModuleGetFunction);
  FERRULE_IMPORT(library, cuModuleLoadDataEx);
  FERRULE_IMPORT(library, cuModuleUnload);
  FERRULE_IMPORT(library, cuStreamCreate);
  FERRULE_IMPORT(library, cuStreamDestroy);
  FERRULE_IMPORT(library, cuStreamIsCapturing);
  FERRULE_IMPORT(library, cuStreamSynchronize);
  FERRULE_IMPORT(library, cuStreamWaitEvent);
  FERRULE_IMPORT(library, cuThreadExchangeStreamCaptureMode);
};

inline const Api& api() {
  static const Api& loaded = *new Api;
  return loaded;
}

inline std::string nameOf(CUresult result) {
  const char* name = nullptr;
  return api().cuGetErrorName(result, &name) == CUDA_SUCCESS ? name : "CUDA error " + std::to_string(result);
}

[[noreturn, gnu::cold]] inline void failWith(CUresult result, const char* what) {
  throw Error(ErrorCode::kDevice, std::string(what) + " failed with " + nameOf(result));
}

inline void check(CUresult result, const char* what) {
  if (result != CUDA_SUCCESS) failWith(result, what);
}

/// Makes a context current, and gives the thread its own back. If that fails, the next call reports it.
class ContextScope {
 public:
  explicit ContextScope(CUcontext context, const Api& loaded = api()) : api_(loaded) {
    CUcontext current = nullptr;
    api_.cuCtxGetCurrent(&current);
    pushed_ = current != context && api_.cuCtxPushCurrent(context) == CUDA_SUCCESS;
  }
  ~ContextScope() {
    CUcontext popped = nullptr;
    if (pushed_) api_.cuCtxPopCurrent(&popped);
  }
  ContextScope(const ContextScope&) = delete;
  ContextScope& operator=(const ContextScope&) = delete;

 private:
  const Api& api_;
  bool pushed_;
};

/// Allows the calls that a stream's capture forbids by default, for those that are not meant to be part of its graph.
class OutsideCapture {
 public:
  OutsideCapture() { api_.cuThreadExchangeStreamCaptureMode(&mode_); }
  ~OutsideCapture() { api_.cuThreadExchangeStreamCaptureMode(&mode_); }
  OutsideCapture(const OutsideCapture&) = delete;
  OutsideCapture& operator=(const OutsideCapture&) = delete;

 private:
  const Api& api_ = api();
  CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
};

/// Calls `release(handle)`, with the context current, when the last copy goes.
template <class Handle>
std::shared_ptr<void> ownInContext(CUcontext context, Handle handle, CUresult (*release)(Handle)) {
  return {nullptr, [=](void* /*none*/) {
            const ContextScope scope(context);
            release(handle);
          }};
}

}  // namespace ferrule::cuda
