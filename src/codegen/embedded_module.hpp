/// A portable kernel's file as the sources that put it into a plugin library.
#pragma once

#include <ferrule/device.hpp>

#include <filesystem>
#include <set>
#include <string>

namespace ferrule::detail {

/// Devices' compilers have no include path, so each `#include "file"` is put in its place, once. `seen` receives every
/// file that was read.
FERRULE_API std::string expandIncludes(const std::filesystem::path& path, std::set<std::filesystem::path>& seen);

/// The file's kernels, with PTX where NVRTC is at hand.
FERRULE_API transport::KernelCode readKernels(const std::filesystem::path& path, std::set<std::filesystem::path>& read);

/// Writes NAME.h, a C header that defines the FerruleModule (kMyOpKernels for my_op.kernel), and NAME.cpp, with its
/// code for the CPU, where NAME is the name of the kernels' file.
FERRULE_API void writeEmbeddedModule(const transport::KernelCode& code, const std::filesystem::path& folder);

}  // namespace ferrule::detail
