#include <ferrule/authoring.hpp>
#include <ferrule/log.hpp>
#include <ferrule/shared_object.hpp>

#include <optional>

#include "codegen/embedded_module.hpp"
#include "codegen/toolchain.hpp"
#include "core/fail.hpp"
#include "core/files.hpp"

namespace ferrule {
namespace {

struct OwnedModule : FerruleModule {
  transport::KernelCode code;
  std::optional<SharedObject> library;
};

std::optional<detail::Toolchain> findToolchain(const std::string& name) try {
  return detail::Toolchain(detail::ProcessorTarget({}));
} catch (const Error& error) {
  log(LogLevel::kWarning, name + " will not run on the CPU: " + error.what());
  return std::nullopt;
}

}  // namespace

std::string readKernelSource(const std::filesystem::path& path) {
  std::set<std::filesystem::path> read;
  return detail::expandIncludes(path, read);
}

std::shared_ptr<const FerruleModule> makeModule(const transport::KernelCode& code, bool forCpu) {
  const auto module = std::make_shared<OwnedModule>(OwnedModule{{}, code});
  const auto orNull = [](const std::string& text) { return text.empty() ? nullptr : text.c_str(); };
  const transport::KernelCode& kept = module->code;
  static_cast<FerruleModule&>(*module) = {kept.name.c_str(), orNull(kept.source), orNull(kept.ptx), orNull(kept.binary),
                                          kept.binary.size()};
  if (const auto toolchain = forCpu ? findToolchain(code.name) : std::nullopt) {
    module->library = SharedObject::fromMemory(detail::bytesOf(toolchain->compileKernels(code)));
    module->functions = module->library->require<const TVMFuncRegistry*>(transport::kCpuRegistrySymbol);
  }
  return module;
}

}  // namespace ferrule
