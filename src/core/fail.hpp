#pragma once

#include <fmt/format.h>
#include <ferrule/error.hpp>
#include <ferrule/export.hpp>

#include <exception>
#include <string>

namespace ferrule::detail {

/// A launch that is past its device's limits.
struct FERRULE_API LimitError : Error {
  using Error::Error;
};

/// A delegate's refusal of a part of a model.
struct FERRULE_API DelegateError : Error {
  using Error::Error;
};

[[noreturn, gnu::cold]] FERRULE_API void throwFormatted(ErrorCode code, fmt::string_view text, fmt::format_args args);

template <class... Args>
[[noreturn]] void fail(ErrorCode code, fmt::format_string<Args...> text, Args&&... args) {
  throwFormatted(code, text.get(), fmt::make_format_args(args...));
}

/// Throws the exception that is being handled again, as an `Error` of its class that starts with `context`. One that
/// was no `Error` gets `code`. A failed allocation, an interruption and a thread's cancellation pass through.
[[noreturn, gnu::cold]] FERRULE_API void rethrowWith(ErrorCode code, const std::string& context);

}  // namespace ferrule::detail
