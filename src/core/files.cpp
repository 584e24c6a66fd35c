#include "core/files.hpp"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <ferrule/tensor.hpp>

#include <algorithm>
#include <cerrno>
#include <cstdlib>
#include <random>
#include <system_error>

#include "core/fail.hpp"

namespace ferrule::detail {
namespace {

namespace fs = std::filesystem;

[[noreturn]] void failOnFile(const char* verb, const fs::path& path, int cause) {
  fail(ErrorCode::kIo, "cannot {} {}: {}", verb, path.string(), std::generic_category().message(cause));
}

/// Taken when the library is loaded: the loader may know it by a relative path, and the program may change folders.
const auto kOwnPath = []() noexcept {
  Dl_info self{};
  dladdr(reinterpret_cast<void*>(&installedLibraries), &self);
  return realpath(self.dli_fname, nullptr);
}();

}  // namespace

Blob Blob::allocate(size_t size) {
  return {allocateOnHost(size), size};
}

Blob Blob::copyOf(ByteView bytes) {
  Blob blob = allocate(bytes.size());
  std::ranges::copy(bytes, blob.data());
  return blob;
}

InputFile::InputFile(const fs::path& path) : InputFile(open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK), path) {}

InputFile::InputFile(int descriptor, fs::path path) : descriptor_(descriptor), path_(std::move(path)) {
  if (descriptor < 0) failOnFile("read", path_, errno);
  struct stat status{};
  if (fstat(descriptor, &status) != 0 || !S_ISREG(status.st_mode)) {
    close(descriptor);
    fail(ErrorCode::kIo, "cannot read {}: it is not a regular file", path_.string());
  }
  size_ = status.st_size;
}

InputFile::~InputFile() {
  close(descriptor_);
}

Blob InputFile::read(uint64_t offset, uint64_t size) const {
  if (offset > size_ || size > size_ - offset) {
    fail(ErrorCode::kIo, "cannot read {} bytes at offset {} of {}, which has {}", size, offset, path_.string(), size_);
  }
  Blob blob = Blob::allocate(size);
  for (uint64_t done = 0; done < size;) {
    const ssize_t got = pread(descriptor_, blob.data() + done, size - done, static_cast<off_t>(offset + done));
    if (got == 0 || (got < 0 && errno != EINTR)) failOnFile("read", path_, got == 0 ? ENODATA : errno);
    done += std::max<ssize_t>(got, 0);
  }
  return blob;
}

bool writeAll(int descriptor, ByteView bytes) {
  while (!bytes.empty()) {
    const ssize_t wrote = write(descriptor, bytes.data(), bytes.size());
    if (wrote < 0 && errno != EINTR) return false;
    bytes = bytes.subspan(std::max<ssize_t>(wrote, 0));
  }
  return true;
}

void writeFileAtomically(const fs::path& path, std::initializer_list<ByteView> parts) {
  struct stat earlier{};
  const bool exists = stat(path.c_str(), &earlier) == 0;
  // A device or a pipe is written to, not replaced; a link's target is replaced, not the link.
  const bool replace = !exists || S_ISREG(earlier.st_mode);
  const fs::path target = exists && replace ? fs::canonical(path) : path;
  const fs::path draft = replace ? target.parent_path() / (".ferrule-" + std::to_string(std::random_device()())) : path;

  const int descriptor = open(draft.c_str(), O_WRONLY | O_CLOEXEC | (replace ? O_CREAT | O_EXCL : 0), 0666);
  if (descriptor < 0) failOnFile("write", path, errno);
  if (exists && replace) fchmod(descriptor, earlier.st_mode & 0777);
  const bool done = std::ranges::all_of(parts, [&](ByteView part) { return writeAll(descriptor, part); }) &&
                    (!replace || (fsync(descriptor) == 0 && rename(draft.c_str(), target.c_str()) == 0));
  const int cause = errno;
  close(descriptor);
  if (done) return;
  if (replace) unlink(draft.c_str());
  failOnFile("write", path, cause);
}

fs::path libraryFolder() {
  return fs::path(kOwnPath != nullptr ? kOwnPath : "").parent_path();
}

std::vector<fs::path> installedLibraries(const char* folder) {
  std::vector<fs::path> libraries;
  if (kOwnPath == nullptr) return libraries;
  std::error_code absent;
  for (const auto& entry : fs::directory_iterator(libraryFolder() / "ferrule" / folder, absent)) {
    if (entry.path().extension() == ".so") libraries.push_back(entry.path());
  }
  std::ranges::sort(libraries);
  return libraries;
}

}  // namespace ferrule::detail
