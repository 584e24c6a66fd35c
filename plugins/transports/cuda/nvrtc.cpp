#include "nvrtc.hpp"

#include <ferrule/error.hpp>
#include <ferrule/log.hpp>

namespace ferrule::cuda {

const Nvrtc* Nvrtc::find(int major) {
  static std::mutex mutex;
  static auto& found = *new std::map<int, std::unique_ptr<Nvrtc>>;
  const std::scoped_lock lock(mutex);
  const auto [entry, isNew] = found.try_emplace(major);
  try {
    if (isNew) entry->second.reset(new Nvrtc(major));
  } catch (const Error& error) {
    log(LogLevel::kInfo, std::string("NVRTC is absent: ") + error.what());
  }
  return entry->second.get();
}

std::string Nvrtc::toPtx(const transport::KernelCode& code) const {
  const std::string ptx = compile(code, "compute_75", nvrtcGetPTXSize, nvrtcGetPTX);
  return ptx.substr(0, ptx.find('\0'));
}

std::string Nvrtc::toCubin(const transport::KernelCode& code, const std::string& architecture) const {
  const std::scoped_lock lock(mutex_);
  std::string& cubin = cubins_[{architecture, code.source}];
  if (cubin.empty()) cubin = compile(code, architecture, nvrtcGetCUBINSize, nvrtcGetCUBIN);
  return cubin;
}

transport::KernelCode Nvrtc::compileFor(transport::KernelCode code, const std::string& architecture) const {
  if (code.ptx.empty()) code.ptx = toPtx(code);
  if (!architecture.empty()) code.binary = toCubin(code, architecture);
  code.architecture = code.binary.empty() ? "" : architecture;
  code.oldestDriver = "CUDA " + std::to_string(major_) + ".0";
  return code;
}

std::string Nvrtc::compile(const transport::KernelCode& code, const std::string& architecture,
                           decltype(&::nvrtcGetPTXSize) getSize, decltype(&::nvrtcGetPTX) get) const {
  const auto check = [&](nvrtcResult result) {
    if (result != NVRTC_SUCCESS)
      throw Error(ErrorCode::kCompilation, std::string("NVRTC: ") + nvrtcGetErrorString(result));
  };
  nvrtcProgram program = nullptr;
  check(nvrtcCreateProgram(&program, transport::withPrelude(code).c_str(), "kernels.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(nvrtcDestroyProgram)> owner(&program, nvrtcDestroyProgram);
  const auto fetch = [&](auto sizeOf, auto read) {
    size_t size = 0;
    check(sizeOf(program, &size));
    std::string bytes(size, '\0');
    check(read(program, bytes.data()));
    return bytes;
  };

  const std::string target = "--gpu-architecture=" + architecture;
  const std::array options{target.c_str(), "--std=c++17", "--disable-warnings"};
  const nvrtcResult result = nvrtcCompileProgram(program, static_cast<int>(options.size()), options.data());
  if (result == NVRTC_ERROR_INVALID_OPTION) return "";
  if (result != NVRTC_SUCCESS) {
    const std::string messages = fetch(nvrtcGetProgramLogSize, nvrtcGetProgramLog);
    throw Error(ErrorCode::kCompilation,
                code.name + " does not compile for " + architecture + ":\n" + messages.substr(0, messages.find('\0')));
  }
  return fetch(getSize, get);
}

}  // namespace ferrule::cuda
