/// Portable kernels as C++ for the CPU.
#pragma once

#include <ferrule/device.hpp>

#include <filesystem>
#include <map>
#include <string>
#include <string_view>
#include <vector>

namespace ferrule::detail {

/// Whether each kernel may reach a barrier, by its name.
using KernelNames = std::map<std::string, bool>;

/// Reads the text alone, so it errs on the side of a barrier, and lists a kernel that an #if leaves out.
FERRULE_API KernelNames findKernels(std::string_view source);

/// A translation unit that defines the TVMFuncRegistry `symbol`, with those of the module's `kernels`.
FERRULE_API std::string cpuSourceOf(const transport::KernelCode& code, const KernelNames& kernels,
                                    const std::string& symbol);

/// What that needs beyond a target's own flags. cmake/FerrulePlugin.cmake has the same.
FERRULE_API const std::vector<std::string>& cpuKernelFlags();

/// The headers that it includes, by their paths.
FERRULE_API std::map<std::filesystem::path, std::string> cpuKernelHeaders();

}  // namespace ferrule::detail
