/// Starting, compiling and checking a plugin library: see docs/writing-an-operator.md. Link `Ferrule::builder`.
/// Failures throw `Error`.
#pragma once

#include <ferrule/device.hpp>
#include <ferrule/export.hpp>
#include <ferrule/registry.hpp>

#include <filesystem>
#include <functional>
#include <memory>
#include <string>
#include <vector>

namespace ferrule {

/// Writes a project whose operator is NAME::ScaleShift, where NAME is the folder's, and gives that operator's name. The
/// folder must be new, or have none of the project's files.
FERRULE_API std::string newPlugin(const std::filesystem::path& folder);

/// Builds the C, C++ and kernel files in `folder` itself with $CXX or `c++`, and gives the compiler's warnings. `flags`
/// are added to each of its commands. A failure leaves an earlier library as it was.
FERRULE_API std::string compilePlugin(const std::filesystem::path& folder, const std::filesystem::path& library,
                                      const std::vector<std::string>& flags = {});

struct CheckOptions {
  /// A JSON file. An operator that has cases there is run on those alone.
  std::filesystem::path cases = {};
  /// By default, every device of the CPU, OpenCL and CUDA.
  std::vector<std::string> devices = {};
  /// Told what is about to run, so that a crash can be put down to it.
  std::function<void(const std::string&)> onRun = {};
};

struct OperatorCheck {
  std::string name;
  std::string version;
  size_t cases = 0;
  std::vector<std::string> runs;      ///< Each device and tactic that ran a case.
  std::vector<std::string> problems;  ///< The first of each kind on each of those.
  std::vector<std::string> untried;   ///< Each kind of device and each tactic that this machine lacks, and why.
};

/// Runs each operator of the library on every device and tactic.
FERRULE_API std::vector<OperatorCheck> checkPlugin(const std::filesystem::path& library,
                                                   const CheckOptions& options = {});

/// The same for one operator of the global registry's.
FERRULE_API OperatorCheck checkOperator(const CreatorHandle& creator, const CheckOptions& options = {});

/// A portable kernel's file, with the files that it includes.
FERRULE_API std::string readKernelSource(const std::filesystem::path& path);

/// Kernels for an operator that is defined at run time. With `forCpu`, their source is compiled for this machine now;
/// without a compiler, that is a warning.
FERRULE_API std::shared_ptr<const FerruleModule> makeModule(const transport::KernelCode& code, bool forCpu);

/// Where Ferrule's `bin`, `include` and `lib` are.
FERRULE_API std::filesystem::path installationPrefix();

}  // namespace ferrule
