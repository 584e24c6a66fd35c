/// Runs the C++ compiler of a CPU target.
#pragma once

#include <ferrule/device.hpp>

#include <filesystem>
#include <map>
#include <string>
#include <vector>

#include "target/processor_target.hpp"

namespace ferrule::detail {

/// Files by their relative paths.
using SourceFiles = std::map<std::filesystem::path, std::string>;

/// Makes the folders that are missing, and replaces the files once all of them are written.
FERRULE_API void writeFiles(const std::filesystem::path& folder, const SourceFiles& files);

/// A new folder, which is removed with this object.
class FERRULE_API TemporaryFolder {
 public:
  TemporaryFolder();
  ~TemporaryFolder();
  TemporaryFolder(const TemporaryFolder&) = delete;
  TemporaryFolder& operator=(const TemporaryFolder&) = delete;

  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

/// Runs a program, found on the PATH, without a shell. Gives what it printed; where it fails, throws that.
FERRULE_API std::string runProgram(const std::vector<std::string>& command);

class FERRULE_API Toolchain {
 public:
  /// This machine's compiler is $CXX or `c++`, and another's is its tool prefix and `g++`. Throws if that is absent, or
  /// does not take the target's flags.
  explicit Toolchain(const ProcessorTarget& target);

  /// The known features that its code may use.
  const std::vector<std::string>& features() const { return features_; }

  bool isClang() const { return isClang_; }

  /// Runs the compiler with the target's flags and these.
  std::string run(const std::vector<std::string>& arguments) const;

  /// A shared library of the kernels, which exports their registry as kCpuRegistrySymbol.
  std::string compileKernels(const transport::KernelCode& code) const;

 private:
  std::vector<std::string> command_;
  std::vector<std::string> features_;
  bool isClang_ = false;
};

}  // namespace ferrule::detail
