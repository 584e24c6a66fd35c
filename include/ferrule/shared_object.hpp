#pragma once

#include <ferrule/error.hpp>
#include <ferrule/export.hpp>

#include <cstddef>
#include <filesystem>
#include <memory>
#include <span>
#include <string>

namespace ferrule {

/// A shared library, mapped for as long as this object or a copy lives. Failures throw with the loader's reason.
class FERRULE_API SharedObject {
 public:
  /// The file that is at `path` now, even where an earlier one of that path is still mapped.
  static SharedObject fromFile(const std::filesystem::path& path);
  static SharedObject fromMemory(std::span<const std::byte> image);
  /// A vendor's library: the one in the folder $FERRULE_DRIVERS, or else the one that the dynamic loader finds. It is
  /// never unmapped: drivers keep threads.
  static SharedObject driver(const std::string& name);

  /// Null where the library lacks the symbol.
  void* find(const char* symbol) const noexcept;

  template <class Function>
  Function require(const char* symbol) const {
    void* address = find(symbol);
    if (address == nullptr)
      throw Error(ErrorCode::kPlugin, std::string("the library is too old, or not the one meant: it lacks ") + symbol);
    return reinterpret_cast<Function>(address);
  }

 private:
  SharedObject(const std::string& name, int flags);

  std::shared_ptr<void> handle_;
};

}  // namespace ferrule

/// Declares a member that points at `library`'s function `name`. A name that a vendor's header maps to a versioned one
/// is followed to it.
#define FERRULE_IMPORT(library, name) FERRULE_IMPORT_EXPANDED(library, name)
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares `name`.
#define FERRULE_IMPORT_EXPANDED(library, name) decltype(&::name) name = (library).require<decltype(&::name)>(#name)
