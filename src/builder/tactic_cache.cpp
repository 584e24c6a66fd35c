#include "builder/tactic_cache.hpp"

#include <fmt/format.h>
#include <ferrule/log.hpp>
#include <ferrule/status.hpp>

#include <cstdlib>

#include "core/files.hpp"

namespace ferrule::detail {

TacticCache::TacticCache() {
  if (const char* own = std::getenv("FERRULE_CACHE")) {
    folder_ = own;
  } else if (const char* caches = std::getenv("XDG_CACHE_HOME"); caches != nullptr && *caches == '/') {
    folder_ = std::filesystem::path(caches) / "ferrule";
  } else if (const char* home = std::getenv("HOME"); home != nullptr && *home == '/') {
    folder_ = std::filesystem::path(home) / ".cache/ferrule";
  }
}

std::filesystem::path TacticCache::fileOf(const std::string& key) const {
  return folder_ / fmt::format("{:016x}.tactic", std::hash<std::string>()(key));
}

std::optional<std::string> TacticCache::winnerOf(const std::string& key) const {
  if (const auto known = winners_.find(key); known != winners_.end()) return known->second;
  std::optional<std::string> winner;
  if (folder_.empty()) return winner;
  catchStatus([&] {
    const Blob file = InputFile(fileOf(key)).readAll();
    if (textOf(file.view()).starts_with(key)) winner = textOf(file.view()).substr(key.size());
  });
  return winner;
}

void TacticCache::remember(const std::string& key, const std::string& winner, bool lasts) {
  winners_[key] = winner;
  if (!lasts || folder_.empty()) return;
  const FerruleStatus failure = catchStatus([&] {
    makeFolders(folder_);
    writeFileAtomically(fileOf(key), {bytesOf(key), bytesOf(winner)});
  });
  if (failure != nullptr) log(LogLevel::kInfo, fmt::format("a tactic's timing is not cached: {}", failure));
}

}  // namespace ferrule::detail
