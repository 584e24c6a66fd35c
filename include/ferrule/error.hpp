#pragma once

#include <ferrule/export.hpp>

#include <cstdint>
#include <stdexcept>
#include <string>

namespace ferrule {

enum class ErrorCode : uint8_t {
  kInvalidArgument = 1,  ///< A wrong name, type, shape, field or option.
  kNotFound,             ///< A missing plugin or resource.
  kAlreadyExists,        ///< A creator that the registry has.
  kInvalidModel,         ///< A file that is no ONNX model, or a model that cannot be built.
  kInvalidEngine,        ///< A file that is no engine, or a damaged one.
  kCodeNotAllowed,       ///< An engine that needs its own code, loaded without `allowCode`.
  kPlugin,               ///< A library that is no plugin, or a plugin that failed.
  kCompilation,          ///< A kernel that does not compile.
  kDevice,               ///< A missing device, a driver's failure, or a launch past a device's limits.
  kIo,
};

class FERRULE_API Error : public std::runtime_error {
 public:
  Error(ErrorCode code, const std::string& message);
  ErrorCode code() const noexcept { return code_; }

 private:
  ErrorCode code_;
};

}  // namespace ferrule
