#pragma once

#include <ferrule/registry.hpp>

#include <array>
#include <cstdint>
#include <cstring>
#include <string_view>

namespace ferrule::detail {

/// A creator's name, version and namespace, with a digest that a lookup compares in their place. It is all inline, so
/// that a lookup keeps it in registers.
struct CreatorKey {
  /// Two words for each of the three strings, and their sizes. Where no string is long, equal digests are equal keys.
  using Digest = std::array<uint64_t, 7>;
  static constexpr size_t kLongestShort = 16;

  CreatorKey(std::string_view keyName, std::string_view keyVersion, std::string_view keyNameSpace) noexcept
      : name(keyName), version(keyVersion), nameSpace(keyNameSpace) {
    const auto [a, b] = wordsOf(name);
    const auto [c, d] = wordsOf(version);
    const auto [e, f] = wordsOf(nameSpace);
    digest = {a, b, c, d, e, f, name.size() << 32 | version.size() << 16 | nameSpace.size()};
    constexpr uint64_t kOdd = 0x9E3779B97F4A7C15;
    const uint64_t sum = (a + c * 0x10001 + e * 0x1000193) * kOdd + (b + d * 0x10001 + f * 0x1000193) * (kOdd * kOdd);
    hash = (sum ^ sum >> 32) * kOdd >> 32;
  }

  explicit CreatorKey(const Creator& creator) noexcept : CreatorKey(creator.name, creator.version, creator.nameSpace) {}

  bool isOf(const Digest& other, const Creator& creator) const noexcept {
    uint64_t difference = 0;
#pragma GCC unroll 7
    for (size_t i = 0; i < digest.size(); ++i) difference |= digest[i] ^ other[i];
    const auto isSame = [](std::string_view own, const std::string& its) {
      return own.size() <= kLongestShort || own == its;
    };
    return difference == 0 && isSame(name, creator.name) && isSame(version, creator.version) &&
           isSame(nameSpace, creator.nameSpace);
  }

  std::string_view name;
  std::string_view version;
  std::string_view nameSpace;
  Digest digest;
  uint64_t hash;

 private:
  template <class Word>
  static std::array<uint64_t, 2> endsOf(std::string_view text) noexcept {
    Word first = 0;
    Word last = 0;
    std::memcpy(&first, &text.front(), sizeof first);
    std::memcpy(&last, &text[text.size() - sizeof last], sizeof last);
    return {first, last};
  }

  /// The first and the last bytes, which together are all of a short string.
  static std::array<uint64_t, 2> wordsOf(std::string_view text) noexcept {
    if (text.size() > kLongestShort) [[unlikely]]
      return {std::hash<std::string_view>()(text), 0};
    if (text.size() >= 8) return endsOf<uint64_t>(text);
    if (text.size() >= 4) return endsOf<uint32_t>(text);
    if (text.size() >= 2) return endsOf<uint16_t>(text);
    return text.empty() ? std::array<uint64_t, 2>() : endsOf<uint8_t>(text);
  }
};

}  // namespace ferrule::detail
