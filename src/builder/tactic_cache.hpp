#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <unordered_map>

namespace ferrule::detail {

/// Which tactic was the fastest for each timing key, in this build and in earlier ones. A folder that cannot be used
/// only costs time.
class TacticCache {
 public:
  /// Uses $FERRULE_CACHE, which may be empty for none; without it, `ferrule` in the user's cache folder.
  TacticCache();

  /// `key` says all that the timings depend on.
  std::optional<std::string> winnerOf(const std::string& key) const;
  /// Without `lasts`, only for this build.
  void remember(const std::string& key, const std::string& winner, bool lasts);

 private:
  std::filesystem::path fileOf(const std::string& key) const;

  std::filesystem::path folder_;
  std::unordered_map<std::string, std::string> winners_;
};

}  // namespace ferrule::detail
