#pragma once

#include <nvrtc.h>
#include <ferrule/device.hpp>
#include <ferrule/shared_object.hpp>

#include <map>
#include <mutex>
#include <string>
#include <utility>

namespace ferrule::cuda {

/// The run-time compiler, which needs no GPU. Thread-safe.
class Nvrtc {
 public:
  /// The compiler of one major CUDA version, or null where it is not installed.
  static const Nvrtc* find(int major);

  /// PTX for the oldest GPU that this compiler's successors still support, which every newer one loads.
  std::string toPtx(const transport::KernelCode& code) const;
  /// `architecture` is like "sm_90". Empty for a GPU that is newer than this compiler.
  std::string toCubin(const transport::KernelCode& code, const std::string& architecture) const;
  /// `code` with PTX, and with a cubin if `architecture` is not empty.
  transport::KernelCode compileFor(transport::KernelCode code, const std::string& architecture) const;

 private:
  explicit Nvrtc(int major) : major_(major), library_(SharedObject::driver("libnvrtc.so." + std::to_string(major))) {}

  std::string compile(const transport::KernelCode& code, const std::string& architecture,
                      decltype(&::nvrtcGetPTXSize) getSize, decltype(&::nvrtcGetPTX) get) const;

  int major_;
  mutable std::mutex mutex_;
  mutable std::map<std::pair<std::string, std::string>, std::string> cubins_;  ///< By architecture and source.
  SharedObject library_;
  // NOLINTBEGIN(readability-identifier-naming)
  FERRULE_IMPORT(library_, nvrtcCompileProgram);
  FERRULE_IMPORT(library_, nvrtcCreateProgram);
  FERRULE_IMPORT(library_, nvrtcDestroyProgram);
  FERRULE_IMPORT(library_, nvrtcGetCUBIN);
  FERRULE_IMPORT(library_, nvrtcGetCUBINSize);
  FERRULE_IMPORT(library_, nvrtcGetErrorString);
  FERRULE_IMPORT(library_, nvrtcGetPTX);
  FERRULE_IMPORT(library_, nvrtcGetPTXSize);
  FERRULE_IMPORT(library_, nvrtcGetProgramLog);
  FERRULE_IMPORT(library_, nvrtcGetProgramLogSize);
  // NOLINTEND(readability-identifier-naming)
};

}  // namespace ferrule::cuda
