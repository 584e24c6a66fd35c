#pragma once

#include <xxhash.h>
#include <ferrule/registry.hpp>

#include <cstdint>
#include <string_view>

namespace ferrule::detail {

/// A creator's name, version and namespace, and their hash.
struct CreatorKey {
  CreatorKey(std::string_view keyName, std::string_view keyVersion, std::string_view keyNameSpace) noexcept
      : name(keyName), version(keyVersion), nameSpace(keyNameSpace) {
    for (const std::string_view text : {name, version, nameSpace})
      hash = XXH3_64bits_withSeed(text.data(), text.size(), hash);
  }

  explicit CreatorKey(const Creator& creator) noexcept : CreatorKey(creator.name, creator.version, creator.nameSpace) {}

  bool isOf(const Creator& creator) const noexcept {
    return name == creator.name && version == creator.version && nameSpace == creator.nameSpace;
  }

  std::string_view name;
  std::string_view version;
  std::string_view nameSpace;
  uint64_t hash = 0;
};

}  // namespace ferrule::detail
