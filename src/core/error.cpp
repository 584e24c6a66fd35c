#include <cxxabi.h>
#include <fmt/format.h>
#include <ferrule/error.hpp>
#include <ferrule/interrupt.hpp>

#include <new>

#include "core/fail.hpp"

namespace ferrule {

Error::Error(ErrorCode code, const std::string& message) : std::runtime_error(message), code_(code) {}

void detail::throwFormatted(ErrorCode code, fmt::string_view text, fmt::format_args args) {
  throw Error(code, fmt::vformat(text, args));
}

void detail::rethrowWith(ErrorCode code, const std::string& context) {
  try {
    throw;
  } catch (const LimitError& error) {
    throw LimitError(error.code(), context + ": " + error.what());
  } catch (const DelegateError& error) {
    throw DelegateError(error.code(), context + ": " + error.what());
  } catch (const Error& error) {
    fail(error.code(), "{}: {}", context, error.what());
  } catch (const std::bad_alloc&) {
    throw;
  } catch (const Interrupted&) {
    throw;
  } catch (const abi::__forced_unwind&) {
    throw;
  } catch (const std::exception& error) {
    fail(code, "{}: {}", context, error.what());
  } catch (...) {
    fail(code, "{}: an exception that is no std::exception was thrown", context);
  }
}

}  // namespace ferrule
