#include "runtime.hpp"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <string>

#include "messages.hpp"
#include "ort_api.hpp"

namespace ferrule::ort {
namespace {

std::filesystem::path packaged(const char* library) {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&packaged), &self);
  return std::filesystem::path(self.dli_fname).parent_path().parent_path() / library;
}

/// The library of onnxruntime-gpu, where that is installed beside Ferrule's Python package; otherwise the packaged one.
std::filesystem::path defaultLibrary(DLDeviceType device) {
  const std::filesystem::path folder = packaged("../../../onnxruntime/capi");
  if (device == kDLCUDA && exists(folder / "libonnxruntime_providers_cuda.so")) {
    for (const std::filesystem::path& file : std::filesystem::directory_iterator(folder)) {
      if (file.filename().native().starts_with("libonnxruntime.so.")) return file;
    }
  }
  return packaged("libonnxruntime.so.1");
}

const OrtApi& loadApi(const std::filesystem::path& path) {
  void* library = dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (library == nullptr) throw std::runtime_error(std::string("cannot open ONNX Runtime: ") + dlerror());
  const auto getBase = reinterpret_cast<decltype(&OrtGetApiBase)>(dlsym(library, "OrtGetApiBase"));
  const OrtApi* api = getBase != nullptr ? apiOf(*getBase()) : nullptr;
  if (api != nullptr) return *api;
  dlclose(library);
  throw std::runtime_error(path.string() + " is not ONNX Runtime 1.18 or later");
}

}  // namespace

Runtime& Runtime::open(const char* path, DLDeviceType device) {
  static std::mutex mutex;
  static auto& opened = *new std::map<const OrtApi*, Runtime>;
  const std::filesystem::path library = path != nullptr ? std::filesystem::absolute(path) : defaultLibrary(device);
  const OrtApi& api = loadApi(library);
  const std::scoped_lock lock(mutex);
  Runtime& runtime = opened[&api];
  if (runtime.api != nullptr) return runtime;
  // Microsoft's builds report their use over the network, from before any call could forbid it.
  setenv("ORT_DISABLE_TELEMETRY", "1", 0);
  check(api, api.CreateEnv(ORT_LOGGING_LEVEL_ERROR, "ferrule", &runtime.env));
  check(api, api.CreateCpuMemoryInfo(OrtDeviceAllocator, OrtMemTypeDefault, &runtime.cpu));
  check(api, api.CreateRunOptions(&runtime.quietRun));
  check(api, api.RunOptionsSetRunLogSeverityLevel(runtime.quietRun, kLogLevel));
  runtime.api = &api;
  return runtime;
}

bool Runtime::hasCuda() const {
  char** names = nullptr;
  int count = 0;
  check(*api, api->GetAvailableProviders(&names, &count));
  const bool isThere = std::count(names, names + count, std::string_view(kCudaProvider)) > 0;
  check(*api, api->ReleaseAvailableProviders(names, count));
  return isThere;
}

const MessageCodec& messageCodec() {
  void* module = dlopen(packaged("libferrule_messages.so").c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_NODELETE);
  if (module == nullptr) throw std::runtime_error(std::string("cannot convert ONNX's messages: ") + dlerror());
  return *reinterpret_cast<decltype(&ferruleMessageCodec)>(dlsym(module, "ferruleMessageCodec"))();
}

}  // namespace ferrule::ort
