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

constexpr const char* kDescriptors = "/proc/self/fd/";

[[noreturn]] void failOnFile(const char* verb, const fs::path& path, int cause) {
  fail(ErrorCode::kIo, "cannot {} {}: {}", verb, path.string(), std::generic_category().message(cause));
}

/// Closes `descriptor` where it throws.
uint64_t sizeOfRegularFile(int descriptor, const fs::path& path) {
  if (descriptor < 0) failOnFile("read", path, errno);
  struct stat status{};
  if (fstat(descriptor, &status) == 0 && S_ISREG(status.st_mode)) return status.st_size;
  close(descriptor);
  fail(ErrorCode::kIo, "cannot read {}: it is not a regular file", path.string());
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

InputFile::InputFile(const fs::path& path) : descriptor_(-1), path_(path) {
  descriptor_ = open(path.c_str(), O_RDONLY | O_CLOEXEC | O_NONBLOCK);  // After the copy of the path, which may fail.
  size_ = sizeOfRegularFile(descriptor_, path_);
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

Blob InputFile::readAll(uint64_t most) const {
  if (size_ > most) fail(ErrorCode::kInvalidArgument, "it has more than {} bytes", most);
  return read(0, size_);
}

bool writeAll(int descriptor, ByteView bytes) {
  while (!bytes.empty()) {
    const ssize_t wrote = write(descriptor, bytes.data(), bytes.size());
    if (wrote < 0 && errno != EINTR) return false;
    bytes = bytes.subspan(std::max<ssize_t>(wrote, 0));
  }
  return true;
}

Draft::Draft(const fs::path& path, std::initializer_list<ByteView> parts) : Draft() {
  path_ = path;
  struct stat earlier{};
  const bool exists = stat(path.c_str(), &earlier) == 0;
  // A device or a pipe is written to, not replaced; a link's target is replaced, not the link.
  if (exists && !S_ISREG(earlier.st_mode)) {
    descriptor_ = open(path.c_str(), O_WRONLY | O_CLOEXEC);
  } else {
    target_ = exists ? fs::canonical(path) : fs::absolute(path.empty() ? "." : path);
    name_ = target_.parent_path() / (".ferrule-" + std::to_string(std::random_device()()));
    // A file with no name leaves nothing behind when the process is killed. Not every file system has them.
    if (access(kDescriptors, X_OK) == 0)
      descriptor_ = open(target_.parent_path().c_str(), O_WRONLY | O_CLOEXEC | O_TMPFILE, 0666);
    if (descriptor_ < 0) {
      descriptor_ = open(name_.c_str(), O_WRONLY | O_CLOEXEC | O_CREAT | O_EXCL, 0666);
      isNamed_ = descriptor_ >= 0;
    }
    if (exists && descriptor_ >= 0) fchmod(descriptor_, earlier.st_mode & 0777);
  }
  const bool done = descriptor_ >= 0 &&
                    std::ranges::all_of(parts, [&](ByteView part) { return writeAll(descriptor_, part); }) &&
                    (target_.empty() || fsync(descriptor_) == 0);
  if (!done) failOnFile("write", path_, errno);
}

Draft::~Draft() {
  if (descriptor_ >= 0) close(descriptor_);
  if (isNamed_) unlink(name_.c_str());
}

void Draft::commit() {
  if (target_.empty()) return;
  const std::string unnamed = kDescriptors + std::to_string(descriptor_);
  isNamed_ = isNamed_ || linkat(AT_FDCWD, unnamed.c_str(), AT_FDCWD, name_.c_str(), AT_SYMLINK_FOLLOW) == 0;
  if (!isNamed_ || rename(name_.c_str(), target_.c_str()) != 0) failOnFile("write", path_, errno);
  isNamed_ = false;
}

void makeFolders(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  if (error) failOnFile("make the folder", path, error.value());
}

std::string extensionOf(const fs::path& path) {
  std::string extension = path.extension();
  std::ranges::transform(extension, extension.begin(), [](unsigned char letter) { return std::tolower(letter); });
  return extension;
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
