#include <dlfcn.h>
#include <link.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>
#include <ferrule/shared_object.hpp>

#include <algorithm>
#include <atomic>
#include <cstring>
#include <map>
#include <mutex>
#include <system_error>
#include <vector>

#include "core/exit.hpp"
#include "core/fail.hpp"
#include "core/files.hpp"
#include "core/fork.hpp"

namespace ferrule {
namespace {

namespace fs = std::filesystem;
using detail::fail;

/// dlopen returns whatever it has mapped under a path's spelling, without a look at the file. So each file that a path
/// has stood for gets a spelling of its own, with `variant` written in binary as "./" and "/".
std::string spell(const fs::path& path, uint64_t variant) {
  std::string name = path.parent_path().string() + "/";
  for (; variant != 0; variant /= 2) name += variant % 2 != 0 ? "./" : "/";
  return name + path.filename().string();
}

uint64_t variantOf(const fs::path& path) {
  struct stat status{};
  stat(path.c_str(), &status);
  static auto& mutex = *new detail::ForkSafe<std::mutex>;
  static auto& seen = *new std::map<fs::path, std::vector<std::pair<dev_t, ino_t>>>;
  const std::scoped_lock lock(mutex);
  auto& files = seen[path];
  const std::pair file{status.st_dev, status.st_ino};
  const uint64_t variant = std::ranges::find(files, file) - files.begin();
  if (variant == files.size()) files.push_back(file);
  return variant;
}

/// The loader would map a cut-off library and die of SIGBUS. Linkers put the section table last.
void requireWholeElf(detail::ByteView start, uint64_t size) {
  ElfW(Ehdr) header{};
  if (start.size() >= sizeof header) std::memcpy(&header, start.data(), sizeof header);
  if (std::memcmp(header.e_ident, ELFMAG, SELFMAG) != 0) fail(ErrorCode::kPlugin, "it is not a shared library");
  const bool isNative = header.e_ehsize == sizeof header;
  if (isNative && header.e_shoff + uint64_t{header.e_shnum} * header.e_shentsize > size) {
    fail(ErrorCode::kPlugin, "the file is cut short");
  }
}

}  // namespace

SharedObject::SharedObject(const std::string& name, int flags) {
  const detail::ExitGuard guard;
  void* handle = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL | flags);
  if (handle == nullptr) fail(ErrorCode::kPlugin, "{}", dlerror());
  handle_ = {handle, [](void* opened) {
               const detail::ExitGuard closing;
               dlclose(opened);
             }};
}

SharedObject SharedObject::fromFile(const fs::path& path) {
  const detail::InputFile file(path);
  requireWholeElf(file.readStart(sizeof(ElfW(Ehdr))).view(), file.size());
  const fs::path absolute = fs::absolute(path);
  return {spell(absolute, variantOf(absolute)), 0};
}

SharedObject SharedObject::fromMemory(std::span<const std::byte> image) {
  requireWholeElf(image, image.size());
  int descriptor = memfd_create("ferrule-plugin", MFD_CLOEXEC);
  const std::unique_ptr<int, void (*)(const int*)> closer(&descriptor, [](const int* held) { close(*held); });
  if (descriptor < 0 || !detail::writeAll(descriptor, image)) {
    fail(ErrorCode::kIo, "cannot hold it in a memory file: {}", std::generic_category().message(errno));
  }
  static std::atomic<uint64_t> loads = 0;
  return {spell("/proc/self/fd/" + std::to_string(descriptor), ++loads), 0};
}

SharedObject SharedObject::driver(const std::string& name) {
  const char* folder = std::getenv("FERRULE_DRIVERS");
  const fs::path there = fs::path(folder != nullptr ? folder : "") / name;
  std::error_code absent;
  return {there.is_absolute() && fs::exists(there, absent) ? there.string() : name, RTLD_NODELETE};
}

void* SharedObject::find(const char* symbol) const noexcept {
  return dlsym(handle_.get(), symbol);
}

}  // namespace ferrule
