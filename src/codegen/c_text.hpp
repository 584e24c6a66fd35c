/// Puts other people's text into C source, where it stays text.
#pragma once

#include <ferrule/export.hpp>

#include <span>
#include <string>
#include <string_view>

namespace ferrule::detail {

/// A string literal of any bytes, in lines.
FERRULE_API std::string cLiteral(std::string_view bytes);

/// `text` with an underscore for each character that no identifier has, and a letter first.
FERRULE_API std::string cIdentifier(std::string_view text);

/// `text` with an underscore for each character that could end a comment.
FERRULE_API std::string cComment(std::string_view text);

/// The literal for a function registry's `names`, on a little-endian machine.
FERRULE_API std::string registryNames(std::span<const std::string> names);

}  // namespace ferrule::detail
