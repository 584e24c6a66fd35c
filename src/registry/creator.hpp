/// Checks what a plugin declares, and turns it into the registry's types.
#pragma once

#include <ferrule/registry.hpp>

#include <cstring>
#include <memory>
#include <string>
#include <string_view>
#include <tuple>
#include <vector>

namespace ferrule::detail {

/// Never reads past kMaxNameBytes.
inline std::string_view boundedName(const char* text) noexcept {
  return {text, text != nullptr ? strnlen(text, kMaxNameBytes) : 0};
}

inline bool isName(std::string_view bounded) noexcept {
  return bounded.data() != nullptr && bounded.size() < kMaxNameBytes;
}

inline bool isOfKind(const Creator& creator, CreatorKind kind) {
  return kind == CreatorKind::kAny || creator.kind == kind;
}

/// Throws for null, and for more than kMaxNameBytes.
std::string_view checkedName(const char* text, const char* what);

CreatorHandle makeCreator(const FerruleCreator& abi, const char* nameSpace, const std::string& library = {},
                          std::shared_ptr<const SharedObject> code = {});

/// Runs a library's entry point and its `load`. The library lives as long as its creators or the returned object.
std::shared_ptr<const SharedObject> openLibrary(const SharedObject& code, const std::string& name,
                                                std::vector<CreatorHandle>& creators);

/// "acme::Decode version 1 (libacme.so)".
std::string describe(const Creator& creator);

/// What snapshots are sorted by.
inline auto sortKey(const CreatorHandle& creator) {
  return std::tie(creator->nameSpace, creator->name, creator->version);
}

}  // namespace ferrule::detail
