#include "allocations.hpp"

#include <dlfcn.h>
#include <execinfo.h>

#include <array>
#include <cstdlib>
#include <new>
#include <span>
#include <string_view>

namespace ferrule::test {
namespace {

thread_local size_t allocations = 0;
thread_local Shortage* shortage = nullptr;

/// Whether the code at `address` is a library of Ferrule's or a test plugin, another library, or either's helper.
enum class Owner { kFerrule, kForeign, kHelper };

Owner ownerOf(const void* address) {
  Dl_info info{};
  if (dladdr(address, &info) == 0) return Owner::kForeign;
  std::string_view file = info.dli_fname;
  if (file.find("/lib/tests/lib") != std::string_view::npos) return Owner::kFerrule;
  file.remove_prefix(file.rfind('/') + 1);
  if (file.starts_with("libferrule")) return Owner::kFerrule;
  for (const char* helper : {"ferrule_", "libstdc++", "libfmt", "libclang_rt"}) {
    if (file.starts_with(helper)) return Owner::kHelper;
  }
  return Owner::kForeign;
}

bool isFerruleAsking() {
  std::array<void*, 64> frames{};
  for (const void* frame : std::span(frames).first(backtrace(frames.data(), frames.size()))) {
    if (const Owner owner = ownerOf(frame); owner != Owner::kHelper) return owner == Owner::kFerrule;
  }
  return false;
}

void* allocateOrNull(size_t bytes) noexcept {
  ++allocations;
  return shortage != nullptr && shortage->refuses() ? nullptr : std::malloc(bytes);
}

}  // namespace

size_t allocationCount() {
  return allocations;
}

Shortage::Shortage(size_t granted, bool lasts) : granted_(granted), lasts_(lasts) {
  shortage = this;
}

Shortage::~Shortage() {
  shortage = nullptr;
}

bool Shortage::refuses() {
  if (wasReached_) return lasts_ && isFerruleAsking();
  wasReached_ = made_ >= granted_ && isFerruleAsking();
  made_ += wasReached_ ? 0 : 1;
  return wasReached_;
}

}  // namespace ferrule::test

void* operator new(size_t bytes) {
  if (void* memory = ferrule::test::allocateOrNull(bytes)) return memory;
  throw std::bad_alloc();
}

void* operator new(size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  return ferrule::test::allocateOrNull(bytes);
}

void operator delete(void* memory) noexcept {
  std::free(memory);
}

void operator delete(void* memory, size_t /*bytes*/) noexcept {
  std::free(memory);
}

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the sanitizers ask these.
extern "C" [[gnu::visibility("default")]] const char* __asan_default_options() {
  return "allocator_may_return_null=1 verify_asan_link_order=0";  // libFuzzer puts libstdc++ first.
}

/// ONNX Runtime's probe of the processor loses 32 bytes, once.
extern "C" [[gnu::visibility("default")]] const char* __lsan_default_suppressions() {
  return "leak:cpuinfo_x86_linux_init";
}

/// The drivers and ONNX Runtime are not instrumented, so their own synchronization is not seen.
extern "C" [[gnu::visibility("default")]] const char* __tsan_default_options() {
  return "allocator_may_return_null=1 ignore_noninstrumented_modules=1 die_after_fork=0";
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)
