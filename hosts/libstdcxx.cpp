/// The three functions that GCC 13 and 14 call and GCC 12's library lacks. A process has one libstdc++, and a host that
/// was loaded first, as PyPI's ONNX Runtime often is, has chosen the system's.
#include <cxxabi.h>

#include <exception>
#include <ios>
#include <string>

#if defined(_GLIBCXX_RELEASE) && _GLIBCXX_RELEASE >= 13
// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-std-namespace-modification, readability-identifier-naming)
template void std::string::_M_replace_cold(char*, size_t, const char*, size_t, size_t);

extern "C" void __cxa_call_terminate(void* exception) noexcept {
  if (exception != nullptr) abi::__cxa_begin_catch(exception);
  std::terminate();
}

/// <iostream> names this, and never calls it, to be sure of a library that sets the standard streams up by itself.
namespace std {
void ios_base_library_init() {}
}  // namespace std
static const std::ios_base::Init kStreams;  // NOLINT(bugprone-throwing-static-initialization)
// NOLINTEND(bugprone-reserved-identifier, bugprone-std-namespace-modification, readability-identifier-naming)
#endif
