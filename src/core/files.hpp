#pragma once

#include <ferrule/export.hpp>

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <initializer_list>
#include <memory>
#include <span>
#include <string_view>
#include <vector>

namespace ferrule::detail {

using ByteView = std::span<const std::byte>;

inline ByteView bytesOf(std::string_view text) {
  return std::as_bytes(std::span(text));
}

inline std::string_view textOf(ByteView bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

/// Shared host memory, aligned to 64 bytes.
struct FERRULE_API Blob {
  /// With undefined contents.
  static Blob allocate(size_t size);
  static Blob copyOf(ByteView bytes);

  std::byte* data() const { return static_cast<std::byte*>(owner.get()); }
  ByteView view() const { return {data(), size}; }

  std::shared_ptr<void> owner;
  size_t size = 0;
};

/// A regular file that is open for reading.
class FERRULE_API InputFile {
 public:
  explicit InputFile(const std::filesystem::path& path);
  ~InputFile();
  InputFile(const InputFile&) = delete;
  InputFile& operator=(const InputFile&) = delete;

  uint64_t size() const { return size_; }
  /// Throws if the range is not within the file.
  Blob read(uint64_t offset, uint64_t size) const;
  /// Up to `size` bytes.
  Blob readStart(uint64_t size) const { return read(0, std::min(size, size_)); }
  /// Throws if it has more than `most` bytes.
  Blob readAll(uint64_t most = UINT64_MAX) const;

 private:
  int descriptor_;
  std::filesystem::path path_;
  uint64_t size_ = 0;
};

/// Writes all of `bytes`; false, with `errno` set, on failure.
bool writeAll(int descriptor, ByteView bytes);

/// The next contents of a file, safely on its disk. Until `commit`, a failure or a crash leaves the earlier file.
class FERRULE_API Draft {
 public:
  Draft(const std::filesystem::path& path, std::initializer_list<ByteView> parts);
  ~Draft();
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;

  /// Replaces the file in one step.
  void commit();

 private:
  /// Delegating to this makes the destructor clean up after a constructor that throws.
  Draft() = default;

  std::filesystem::path path_;
  std::filesystem::path target_;  ///< Empty for a device or a pipe.
  std::filesystem::path name_;
  int descriptor_ = -1;
  bool isNamed_ = false;
};

inline void writeFileAtomically(const std::filesystem::path& path, std::initializer_list<ByteView> parts) {
  Draft(path, parts).commit();
}

/// Makes the folder, and those above it that are missing.
FERRULE_API void makeFolders(const std::filesystem::path& path);

/// In lower case, as ".pb".
FERRULE_API std::string extensionOf(const std::filesystem::path& path);

/// Where this library is.
FERRULE_API std::filesystem::path libraryFolder();

/// The libraries that were installed with this one, in `ferrule/FOLDER` beside it, sorted.
FERRULE_API std::vector<std::filesystem::path> installedLibraries(const char* folder);

}  // namespace ferrule::detail
