/// A stand-in for libcuda.so.1, with which the CUDA transport is tested where there is no GPU.
///
/// It is stricter than the driver. Its addresses cannot be read from the host, every call needs the context to be
/// current, and a stream does nothing until it is waited for, so a missing copy or wait gives a wrong result. It
/// cannot execute a cubin or PTX: it checks that the image has the kernel, and runs the kernel's portable source, which
/// FAKE_CUDA_SOURCES lists, on OpenCL. FAKE_CUDA_REFUSE_PTX makes it a driver that is older than the PTX,
/// FAKE_CUDA_UUID gives its card a UUID, in hexadecimal, and FAKE_CUDA_SM another architecture than 90.
/// With FAKE_CUDA_IDLE, launches and events do nothing, so that a benchmark sees Ferrule's time alone.
/// `fakeCudaCalls` tells a test how often a function was called.
#define CL_TARGET_OPENCL_VERSION 200
#include <CL/cl.h>

#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

#include <elf.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <functional>
#include <list>
#include <map>
#include <mutex>
#include <set>
#include <span>
#include <sstream>
#include <string>
#include <utility>
#include <vector>

struct CUctx_st {};
struct CUgraphNode_st {
  std::function<bool()> work;
  size_t position;
};
/// Only a chain, in which each node follows the one before.
struct CUgraph_st {
  std::deque<CUgraphNode_st> nodes;
};
struct CUgraphExec_st {
  CUgraph_st* source;
  std::vector<std::function<bool()>> work;
};
struct CUstream_st {
  std::deque<std::function<bool()>> work;
  CUgraph_st* capture = nullptr;
  size_t done = 0;
  bool isDestroyed = false;
};
struct CUevent_st {
  CUstream_st* stream = nullptr;
  size_t position = 0;
};
struct CUextMemory_st {
  std::byte* data;
  size_t size;
};
struct CUmod_st {
  std::string image;
};
struct CUfunc_st {
  struct Param {
    size_t size;
    cl_kernel_arg_address_qualifier space;
  };
  cl_kernel kernel = nullptr;
  std::vector<Param> params;
  bool takesSharedMem = false;
  int sharedMemAllowed = 48 << 10;
};

namespace {

int architecture() {
  const char* given = std::getenv("FAKE_CUDA_SM");
  return given != nullptr ? std::stoi(given) : 90;
}

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): a C function.
const bool kIsIdle = std::getenv("FAKE_CUDA_IDLE") != nullptr;

constexpr CUdeviceptr kDeviceBit = CUdeviceptr{1} << 62;

struct Driver {
  Driver() {
    cl_platform_id platform = nullptr;
    clGetPlatformIDs(1, &platform, nullptr);
    clGetDeviceIDs(platform, CL_DEVICE_TYPE_ALL, 1, &device, nullptr);
    context = clCreateContext(nullptr, 1, &device, nullptr, nullptr, nullptr);
    queue = clCreateCommandQueueWithProperties(context, device, nullptr, nullptr);
  }

  cl_kernel findKernel(const char* name) {
    std::istringstream paths(FAKE_CUDA_SOURCES);
    for (std::string path; std::getline(paths, path, ':');) {
      cl_program& program = programs[path];
      if (program == nullptr) {
        const std::string source = "#include <ferrule/kernel.h>\n#include \"" + path + "\"\n";
        const char* text = source.c_str();
        program = clCreateProgramWithSource(context, 1, &text, nullptr, nullptr);
        clBuildProgram(program, 1, &device, "-w -cl-kernel-arg-info -I" FERRULE_INCLUDE_DIR, nullptr, nullptr);
      }
      if (cl_kernel kernel = clCreateKernel(program, name, nullptr)) return kernel;
    }
    return nullptr;
  }

  /// Null unless the range lies in one allocation.
  std::byte* translate(CUdeviceptr address, size_t bytes) const {
    const auto next = allocations.upper_bound(address);
    if (next == allocations.begin() || address + bytes > std::prev(next)->first + std::prev(next)->second)
      return nullptr;
    return reinterpret_cast<std::byte*>(address ^ kDeviceBit);  // NOLINT(performance-no-int-to-ptr)
  }

  CUstream_st& stream(CUstream handle) {
    if (handle > CU_STREAM_LEGACY && handle->isDestroyed) std::abort();
    return handle == nullptr || handle == CU_STREAM_LEGACY ? streams.front() : *handle;
  }

  std::recursive_mutex mutex;
  cl_device_id device = nullptr;
  cl_context context;
  cl_command_queue queue;
  CUctx_st primary;
  std::map<std::string, cl_program> programs;
  std::map<std::string, CUfunc_st> functions;
  std::map<CUdeviceptr, size_t> allocations;
  std::set<CUdeviceptr> pinned;
  std::set<CUdeviceptr> external;
  std::list<CUmod_st> modules;
  std::list<CUstream_st> streams{1};
  std::set<CUgraph> graphs;
  std::map<std::string, size_t> calls;
  int captures = 0;
  bool isCaptureBroken = false;
};

Driver& driver() {
  static auto& instance = *new Driver;
  return instance;
}

thread_local int contextDepth = 0;

thread_local CUstreamCaptureMode captureMode = CU_STREAM_CAPTURE_MODE_GLOBAL;

template <class Body>
CUresult inContext(const Body& body, const char* caller = __builtin_FUNCTION()) {
  const std::scoped_lock lock(driver().mutex);
  ++driver().calls[caller];
  return contextDepth > 0 ? body(driver()) : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult breakCapture() {
  driver().isCaptureBroken = true;
  return CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED;
}

bool isUnsafeNow() {
  return driver().captures > 0 && captureMode != CU_STREAM_CAPTURE_MODE_RELAXED;
}

CUresult addNode(CUgraphNode* node, CUgraph graph, std::span<const CUgraphNode> earlier, std::function<bool()> work) {
  const bool isChain =
      graph->nodes.empty() ? earlier.empty() : earlier.size() == 1 && earlier[0] == &graph->nodes.back();
  if (!work || !isChain) return CUDA_ERROR_INVALID_VALUE;
  *node = &graph->nodes.emplace_back(std::move(work), graph->nodes.size());
  return CUDA_SUCCESS;
}

CUresult replaceNode(CUgraphExec executable, CUgraphNode node, std::function<bool()> work) {
  if (!work || !driver().graphs.contains(executable->source)) return CUDA_ERROR_INVALID_VALUE;
  executable->work.at(node->position) = std::move(work);
  return CUDA_SUCCESS;
}

CUresult enqueue(CUstream handle, std::function<bool()> work) {
  if (!work) return CUDA_ERROR_INVALID_VALUE;
  CUstream_st& stream = driver().stream(handle);
  if (stream.capture != nullptr) {
    stream.capture->nodes.emplace_back(std::move(work), stream.capture->nodes.size());
  } else {
    stream.work.push_back(std::move(work));
  }
  return CUDA_SUCCESS;
}

template <class T, class Value>
CUresult give(T* result, Value value) {
  *result = value;
  return CUDA_SUCCESS;
}

CUresult drain(CUstream_st& stream, size_t until = SIZE_MAX) {
  bool isFine = true;
  while (!stream.work.empty() && stream.done < until) {
    const std::function<bool()> work = std::move(stream.work.front());
    stream.work.pop_front();
    isFine = isFine && work();
    ++stream.done;
  }
  return isFine ? CUDA_SUCCESS : CUDA_ERROR_ILLEGAL_ADDRESS;
}

CUdeviceptr onDevice(const void* host) {
  return reinterpret_cast<CUdeviceptr>(host) | kDeviceBit;
}

template <class To, class From>
std::function<bool()> copying(To to, From from, size_t bytes) {
  return [=] {
    const auto resolve = [&]<class Address>(Address address) {
      if constexpr (std::is_pointer_v<Address>) {
        return address;
      } else {
        return driver().translate(address, bytes);
      }
    };
    return resolve(to) != nullptr && resolve(from) != nullptr &&
           std::memcpy(resolve(to), resolve(from), bytes) != nullptr;
  };
}

/// Empty for what is no row of bytes within the device.
std::function<bool()> copying(const CUDA_MEMCPY3D& copy) {
  const bool isRow = copy.srcMemoryType == CU_MEMORYTYPE_DEVICE && copy.dstMemoryType == CU_MEMORYTYPE_DEVICE &&
                     copy.Height == 1 && copy.Depth == 1 && copy.WidthInBytes > 0;
  return isRow ? copying(copy.dstDevice, copy.srcDevice, copy.WidthInBytes) : nullptr;
}

template <class To, class From>
CUresult enqueueCopy(To to, From from, size_t bytes, CUstream stream) {
  return inContext([&](Driver& /*state*/) { return enqueue(stream, copying(to, from, bytes)); });
}

void describeParams(CUfunc_st& function) {
  cl_uint count = 0;
  clGetKernelInfo(function.kernel, CL_KERNEL_NUM_ARGS, sizeof count, &count, nullptr);
  for (cl_uint i = 0; i < count; ++i) {
    cl_kernel_arg_address_qualifier space = 0;
    std::array<char, 64> type{};
    clGetKernelArgInfo(function.kernel, i, CL_KERNEL_ARG_ADDRESS_QUALIFIER, sizeof space, &space, nullptr);
    clGetKernelArgInfo(function.kernel, i, CL_KERNEL_ARG_TYPE_NAME, type.size(), type.data(), nullptr);
    const bool isWide = space != CL_KERNEL_ARG_ADDRESS_PRIVATE || std::strstr(type.data(), "64") != nullptr;
    function.takesSharedMem = space == CL_KERNEL_ARG_ADDRESS_LOCAL;
    if (!function.takesSharedMem) function.params.push_back({isWide ? 8U : 4U, space});
  }
}

bool runKernel(const CUfunc_st& function, const std::vector<uint64_t>& args, std::array<size_t, 3> global,
               std::array<size_t, 3> local, size_t sharedMem) {
  for (cl_uint i = 0; i < args.size(); ++i) {
    if (function.params[i].space == CL_KERNEL_ARG_ADDRESS_PRIVATE) {
      clSetKernelArg(function.kernel, i, function.params[i].size, &args[i]);
      continue;
    }
    if (args[i] != 0 && driver().translate(args[i], 0) == nullptr) return false;
    clSetKernelArgSVMPointer(function.kernel, i, args[i] != 0 ? driver().translate(args[i], 0) : nullptr);
  }
  if (function.takesSharedMem) clSetKernelArg(function.kernel, args.size(), std::max<size_t>(sharedMem, 1), nullptr);
  return clEnqueueNDRangeKernel(driver().queue, function.kernel, 3, nullptr, global.data(), local.data(), 0, nullptr,
                                nullptr) == CL_SUCCESS &&
         clFinish(driver().queue) == CL_SUCCESS;
}

/// Copies the arguments. Empty for an impossible launch.
std::function<bool()> launching(const CUDA_KERNEL_NODE_PARAMS& launch) {
  const std::array<size_t, 3> local{launch.blockDimX, launch.blockDimY, launch.blockDimZ};
  const std::array<size_t, 3> global{local[0] * launch.gridDimX, local[1] * launch.gridDimY,
                                     local[2] * launch.gridDimZ};
  const CUfunc_st& function = *launch.func;
  if (global[0] * global[1] * global[2] == 0 || std::cmp_greater(launch.sharedMemBytes, function.sharedMemAllowed))
    return nullptr;
  std::vector<uint64_t> args(function.params.size());
  for (size_t i = 0; i < args.size(); ++i) std::memcpy(&args[i], launch.kernelParams[i], function.params[i].size);
  return
      [=, &function, sharedMem = launch.sharedMemBytes] { return runKernel(function, args, global, local, sharedMem); };
}

}  // namespace

extern "C" [[gnu::visibility("default")]] size_t fakeCudaCalls(const char* function) {
  const std::scoped_lock lock(driver().mutex);
  // cuda.h adds a version to some names.
  const auto found = driver().calls.lower_bound(function);
  return found != driver().calls.end() && found->first.starts_with(function) ? found->second : 0;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

CUresult cuInit(unsigned /*flags*/) {
  return driver().queue != nullptr ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE;
}

/// NVRTC asks a driver that it finds for its cache.
CUresult cuGetExportTable(const void** /*table*/, const CUuuid* /*id*/) {
  return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuDriverGetVersion(int* version) {
  return give(version, CUDA_VERSION);
}

CUresult cuGetErrorName(CUresult /*error*/, const char** /*name*/) {
  return CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDeviceGetCount(int* count) {
  return give(count, 1);
}

CUresult cuDeviceGet(CUdevice* device, int ordinal) {
  return ordinal == 0 ? give(device, 0) : CUDA_ERROR_INVALID_DEVICE;
}

CUresult cuDeviceGetName(char* name, int length, CUdevice /*device*/) {
  std::snprintf(name, length, "Stand-in for a GPU");
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetAttribute(int* value, CUdevice_attribute attribute, CUdevice /*device*/) {
  const std::map<CUdevice_attribute, int> h100{{CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, architecture() / 10},
                                               {CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, architecture() % 10},
                                               {CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID, 0},
                                               {CU_DEVICE_ATTRIBUTE_PCI_BUS_ID, 0x41},
                                               {CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID, 0},
                                               {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X, INT32_MAX},
                                               {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y, 65535},
                                               {CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z, 65535},
                                               {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X, 1024},
                                               {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y, 1024},
                                               {CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z, 64},
                                               {CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK, 1024},
                                               {CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN, 227 << 10}};
  return h100.contains(attribute) ? give(value, h100.at(attribute)) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuDevicePrimaryCtxRetain(CUcontext* context, CUdevice /*device*/) {
  return give(context, &driver().primary);
}

CUresult cuCtxPushCurrent(CUcontext context) {
  return context == &driver().primary ? give(&contextDepth, contextDepth + 1) : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxPopCurrent(CUcontext* /*context*/) {
  return contextDepth > 0 ? give(&contextDepth, contextDepth - 1) : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuCtxGetCurrent(CUcontext* context) {
  return give(context, contextDepth > 0 ? &driver().primary : nullptr);
}

CUresult cuCtxSynchronize() {
  return inContext([&](Driver& state) {
    CUresult result = state.captures > 0 ? breakCapture() : CUDA_SUCCESS;
    for (CUstream_st& stream : state.streams) result = result == CUDA_SUCCESS ? drain(stream) : result;
    return result;
  });
}

CUresult cuCtxGetDevice(CUdevice* device) {
  return inContext([&](Driver& /*state*/) { return give(device, 0); });
}

CUresult cuDevicePrimaryCtxRelease(CUdevice /*device*/) {
  return CUDA_SUCCESS;
}

CUresult cuDeviceGetUuid(CUuuid* uuid, CUdevice /*device*/) {
  const char* given = std::getenv("FAKE_CUDA_UUID");
  const std::string digits = given != nullptr ? given : std::string(32, 'f');
  for (size_t i = 0; i < sizeof uuid->bytes; ++i)
    uuid->bytes[i] = static_cast<char>(std::stoi(digits.substr(2 * i, 2), nullptr, 16));
  return CUDA_SUCCESS;
}

CUresult cuEventCreate(CUevent* event, unsigned /*flags*/) {
  return inContext([&](Driver& /*state*/) { return give(event, new CUevent_st); });
}

CUresult cuEventDestroy(CUevent event) {
  delete event;
  return CUDA_SUCCESS;
}

CUresult cuEventRecord(CUevent event, CUstream handle) {
  if (kIsIdle) return CUDA_SUCCESS;
  return inContext([&](Driver& state) {
    CUstream_st& stream = state.stream(handle);
    if (stream.capture != nullptr) return breakCapture();  // Nothing outside the capture could wait for it.
    return give(event, CUevent_st{&stream, stream.done + stream.work.size()});
  });
}

CUresult cuEventQuery(CUevent event) {
  if (kIsIdle) return CUDA_SUCCESS;
  return inContext([&](Driver& /*state*/) {
    if (isUnsafeNow()) return breakCapture();
    return event->stream->done >= event->position ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
  });
}

CUresult cuEventSynchronize(CUevent event) {
  if (kIsIdle) return CUDA_SUCCESS;
  return inContext(
      [&](Driver& /*state*/) { return isUnsafeNow() ? breakCapture() : drain(*event->stream, event->position); });
}

CUresult cuStreamWaitEvent(CUstream stream, CUevent event, unsigned /*flags*/) {
  if (kIsIdle) return CUDA_SUCCESS;
  return inContext([&](Driver& state) {
    if (state.stream(stream).capture != nullptr) return breakCapture();
    state.stream(stream).work.emplace_back([at = *event] { return drain(*at.stream, at.position) == CUDA_SUCCESS; });
    return CUDA_SUCCESS;
  });
}

CUresult cuMemHostRegister(void* host, size_t bytes, unsigned /*flags*/) {
  return inContext([&](Driver& state) {
    const auto next = state.allocations.lower_bound(onDevice(host) + bytes);
    if (next != state.allocations.begin() && std::prev(next)->first + std::prev(next)->second > onDevice(host)) {
      return CUDA_ERROR_HOST_MEMORY_ALREADY_REGISTERED;
    }
    state.pinned.insert(onDevice(host));
    return give(&state.allocations[onDevice(host)], bytes);
  });
}

CUresult cuMemHostUnregister(void* host) {
  return inContext([&](Driver& state) {
    return state.pinned.erase(onDevice(host)) == 1 && state.allocations.erase(onDevice(host)) == 1
               ? CUDA_SUCCESS
               : CUDA_ERROR_HOST_MEMORY_NOT_REGISTERED;
  });
}

CUresult cuMemHostGetDevicePointer(CUdeviceptr* address, void* host, unsigned /*flags*/) {
  return inContext([&](Driver& state) {
    return state.translate(onDevice(host), 1) != nullptr ? give(address, onDevice(host)) : CUDA_ERROR_INVALID_VALUE;
  });
}

/// Takes what lavapipe exports: a file that starts with its size and the offset of the memory.
CUresult cuImportExternalMemory(CUexternalMemory* result, const CUDA_EXTERNAL_MEMORY_HANDLE_DESC* handle) {
  return inContext([&](Driver& /*state*/) {
    std::array<size_t, 2> header{};
    if (pread(handle->handle.fd, header.data(), sizeof header, 0) != sizeof header ||
        header[1] + handle->size > header[0]) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    void* data = mmap(nullptr, header[0], PROT_READ | PROT_WRITE, MAP_SHARED, handle->handle.fd, 0);
    close(handle->handle.fd);
    return give(result, new CUextMemory_st{static_cast<std::byte*>(data), header[0]});
  });
}

CUresult cuExternalMemoryGetMappedBuffer(CUdeviceptr* address, CUexternalMemory memory,
                                         const CUDA_EXTERNAL_MEMORY_BUFFER_DESC* range) {
  return inContext([&](Driver& state) {
    *address = onDevice(memory->data + reinterpret_cast<size_t*>(memory->data)[1] + range->offset);
    state.external.insert(*address);
    return give(&state.allocations[*address], range->size);
  });
}

CUresult cuDestroyExternalMemory(CUexternalMemory memory) {
  munmap(memory->data, memory->size);
  delete memory;
  return CUDA_SUCCESS;
}

CUresult cuModuleUnload(CUmodule /*module*/) {
  return CUDA_SUCCESS;
}

CUresult cuMemAlloc(CUdeviceptr* address, size_t bytes) {
  return inContext([&](Driver& state) {
    if (isUnsafeNow()) return breakCapture();
    void* memory = clSVMAlloc(state.context, CL_MEM_READ_WRITE | CL_MEM_SVM_FINE_GRAIN_BUFFER, bytes, 0);
    if (memory == nullptr) return bytes == 0 ? CUDA_ERROR_INVALID_VALUE : CUDA_ERROR_OUT_OF_MEMORY;
    std::memset(memory, 0xA5, bytes);
    state.allocations[onDevice(memory)] = bytes;
    return give(address, onDevice(memory));
  });
}

CUresult cuMemFree(CUdeviceptr address) {
  return inContext([&](Driver& state) {
    if (state.external.erase(address) == 0) clSVMFree(state.context, state.translate(address, 0));
    return state.allocations.erase(address) == 1 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
  });
}

CUresult cuStreamCreate(CUstream* stream, unsigned /*flags*/) {
  return inContext([&](Driver& state) { return give(stream, &state.streams.emplace_back()); });
}

CUresult cuStreamSynchronize(CUstream stream) {
  return inContext([&](Driver& state) {
    return state.stream(stream).capture != nullptr || isUnsafeNow() ? breakCapture() : drain(state.stream(stream));
  });
}

/// Its work stays pending, as the driver's does, for the events that were recorded on it.
CUresult cuStreamDestroy(CUstream stream) {
  return inContext([&](Driver& /*state*/) { return give(&stream->isDestroyed, true); });
}

CUresult cuMemcpyHtoDAsync(CUdeviceptr to, const void* from, size_t bytes, CUstream stream) {
  return enqueueCopy(to, from, bytes, stream);
}

CUresult cuMemcpyDtoHAsync(void* to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return enqueueCopy(to, from, bytes, stream);
}

CUresult cuMemcpyHtoD(CUdeviceptr to, const void* from, size_t bytes) {
  return enqueueCopy(to, from, bytes, nullptr) == CUDA_SUCCESS ? cuStreamSynchronize(nullptr)
                                                               : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuMemcpyDtoH(void* to, CUdeviceptr from, size_t bytes) {
  return enqueueCopy(to, from, bytes, nullptr) == CUDA_SUCCESS ? cuStreamSynchronize(nullptr)
                                                               : CUDA_ERROR_INVALID_CONTEXT;
}

CUresult cuMemcpyDtoDAsync(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  return enqueueCopy(to, from, bytes, stream);
}

CUresult cuModuleLoadDataEx(CUmodule* module, const void* image, unsigned /*count*/, CUjit_option* /*options*/,
                            void** /*values*/) {
  return inContext([&](Driver& state) {
    const auto* bytes = static_cast<const char*>(image);
    const auto* elf = static_cast<const Elf64_Ehdr*>(image);
    if (std::strncmp(bytes, ELFMAG, SELFMAG) == 0) {
      const auto builtFor = static_cast<int>(elf->e_flags >> 8 & 0xFF);
      if (builtFor / 10 != architecture() / 10 || builtFor > architecture()) return CUDA_ERROR_NO_BINARY_FOR_GPU;
      return elf->e_machine == EM_CUDA ? give(module, &state.modules.emplace_back(std::string(bytes, elf->e_shoff)))
                                       : CUDA_ERROR_INVALID_IMAGE;
    }
    if (std::strstr(bytes, ".target sm_") == nullptr) return CUDA_ERROR_INVALID_IMAGE;
    if (std::getenv("FAKE_CUDA_REFUSE_PTX") != nullptr) return CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
    return give(module, &state.modules.emplace_back(bytes));
  });
}

CUresult cuModuleGetFunction(CUfunction* result, CUmodule module, const char* name) {
  return inContext([&](Driver& state) {
    const auto has = [&](const std::string& text) { return module->image.find(text) != std::string::npos; };
    if (!has(std::string(".entry ") + name + "(") && !has(std::string(".text.") + name + '\0'))
      return CUDA_ERROR_NOT_FOUND;
    CUfunc_st& function = state.functions[name];
    if (function.kernel == nullptr) function.kernel = state.findKernel(name);
    if (function.params.empty()) describeParams(function);
    return function.kernel != nullptr ? give(result, &function) : CUDA_ERROR_FILE_NOT_FOUND;
  });
}

CUresult cuFuncGetAttribute(int* value, CUfunction_attribute attribute, CUfunction function) {
  if (attribute == CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES) return give(value, function->sharedMemAllowed);
  return give(value, attribute == CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK ? 1024 : 0);
}

CUresult cuFuncSetAttribute(CUfunction function, CUfunction_attribute /*attribute*/, int value) {
  return inContext([&](Driver& /*state*/) { return give(&function->sharedMemAllowed, value); });
}

CUresult cuFuncGetParamInfo(CUfunction function, size_t index, size_t* /*offset*/, size_t* size) {
  return index < function->params.size() ? give(size, function->params[index].size) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuLaunchKernel(CUfunction function, unsigned gridX, unsigned gridY, unsigned gridZ, unsigned blockX,
                        unsigned blockY, unsigned blockZ, unsigned sharedMem, CUstream stream, void** params,
                        void** /*extra*/) {
  if (kIsIdle) return CUDA_SUCCESS;
  return inContext([&](Driver& /*state*/) {
    return enqueue(stream, launching({function, gridX, gridY, gridZ, blockX, blockY, blockZ, sharedMem, params}));
  });
}

CUresult cuThreadExchangeStreamCaptureMode(CUstreamCaptureMode* mode) {
  std::swap(*mode, captureMode);
  return CUDA_SUCCESS;
}

CUresult cuStreamIsCapturing(CUstream stream, CUstreamCaptureStatus* status) {
  if (kIsIdle) return CUDA_SUCCESS;
  return inContext([&](Driver& state) {
    return give(status, state.stream(stream).capture != nullptr ? CU_STREAM_CAPTURE_STATUS_ACTIVE
                                                                : CU_STREAM_CAPTURE_STATUS_NONE);
  });
}

/// In the strictest mode, whichever is asked for.
CUresult cuStreamBeginCapture(CUstream stream, CUstreamCaptureMode /*mode*/) {
  return inContext([&](Driver& state) {
    ++state.captures;
    state.isCaptureBroken = false;
    return cuGraphCreate(&state.stream(stream).capture, 0);
  });
}

CUresult cuStreamEndCapture(CUstream stream, CUgraph* graph) {
  return inContext([&](Driver& state) {
    --state.captures;
    *graph = std::exchange(state.stream(stream).capture, nullptr);
    return state.isCaptureBroken ? CUDA_ERROR_STREAM_CAPTURE_INVALIDATED : CUDA_SUCCESS;
  });
}

CUresult cuGraphCreate(CUgraph* graph, unsigned /*flags*/) {
  return inContext([&](Driver& state) { return give(graph, *state.graphs.insert(new CUgraph_st).first); });
}

CUresult cuGraphDestroy(CUgraph graph) {
  return inContext([&](Driver& state) {
    state.graphs.erase(graph);
    delete graph;
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphAddKernelNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* earlier, size_t count,
                              const CUDA_KERNEL_NODE_PARAMS* launch) {
  return inContext([&](Driver& /*state*/) { return addNode(node, graph, {earlier, count}, launching(*launch)); });
}

CUresult cuGraphAddMemcpyNode(CUgraphNode* node, CUgraph graph, const CUgraphNode* earlier, size_t count,
                              const CUDA_MEMCPY3D* copy, CUcontext /*context*/) {
  return inContext([&](Driver& /*state*/) { return addNode(node, graph, {earlier, count}, copying(*copy)); });
}

CUresult cuGraphInstantiate(CUgraphExec* executable, CUgraph graph, unsigned long long /*flags*/) {
  return inContext([&](Driver& /*state*/) {
    *executable = new CUgraphExec_st{graph, {}};
    for (const CUgraphNode_st& node : graph->nodes) (*executable)->work.push_back(node.work);
    return CUDA_SUCCESS;
  });
}

CUresult cuGraphExecDestroy(CUgraphExec executable) {
  delete executable;
  return CUDA_SUCCESS;
}

CUresult cuGraphExecKernelNodeSetParams(CUgraphExec executable, CUgraphNode node,
                                        const CUDA_KERNEL_NODE_PARAMS* launch) {
  return inContext([&](Driver& /*state*/) { return replaceNode(executable, node, launching(*launch)); });
}

CUresult cuGraphExecMemcpyNodeSetParams(CUgraphExec executable, CUgraphNode node, const CUDA_MEMCPY3D* copy,
                                        CUcontext /*context*/) {
  return inContext([&](Driver& /*state*/) { return replaceNode(executable, node, copying(*copy)); });
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream) {
  return inContext([&](Driver& state) {
    if (state.stream(stream).capture != nullptr) return breakCapture();
    return enqueue(stream, [work = executable->work] {
      return std::ranges::all_of(work, [](const auto& each) { return each(); });
    });
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
