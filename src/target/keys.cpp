#include "target/keys.hpp"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <numeric>
#include <ranges>

#include "core/fail.hpp"
#include "core/words.hpp"
#include "target/processor_target.hpp"

namespace ferrule::detail {
namespace {

enum Kinds : uint8_t { kCpu = 1, kCuda = 2, kOpenCl = 4, kOther = 8, kGpus = kCuda | kOpenCl, kAll = 15 };

/// A word becomes a compiler's flag, so it has no character that a shell or a Makefile would read.
enum class Type : uint8_t { kFlag, kNumber, kText, kWord, kWords, kTarget };

struct Key {
  std::string_view name;
  uint8_t kinds;
  Type type;
  int64_t least = 0;
  int64_t most = 0;
};

constexpr size_t kLongestText = 256;
constexpr size_t kLongestWord = 64;
constexpr size_t kMostWords = 512;
constexpr int64_t kMostBytes = int64_t{1} << 40;

constexpr auto kKeys = std::to_array<Key>({
    {"kind", kAll, Type::kWord},
    {"tag", kAll, Type::kText},
    {"uri", kAll, Type::kText},
    {"description", kAll, Type::kText},
    {"model", kAll, Type::kText},
    {"device", kAll, Type::kText},
    {"keys", kAll, Type::kWords},
    {"host", kAll, Type::kTarget},
    {"freestanding", kAll, Type::kFlag},
    {"mtriple", kCpu, Type::kWord},
    {"mcpu", kCpu, Type::kWord},
    {"march", kCpu, Type::kWord},
    {"mattr", kCpu, Type::kWords},
    {"mabi", kCpu, Type::kWord},
    {"mfloat-abi", kCpu, Type::kWord},
    {"num-cores", kCpu, Type::kNumber, 1, 65536},
    {"flash_bytes", kCpu, Type::kNumber, 1, kMostBytes},
    {"ram_bytes", kCpu, Type::kNumber, 1, kMostBytes},
    {"arch", kCuda, Type::kWord},
    {"max_threads_per_block", kCpu | kCuda, Type::kNumber, 1, 1024},
    {"max_threads_per_block", kOpenCl | kOther, Type::kNumber, 1, 1 << 20},
    {"max_num_threads", kGpus, Type::kNumber, 1, 1 << 20},
    {"max_shared_memory_per_block", kAll, Type::kNumber, 0, kMostBytes},
    {"thread_warp_size", kGpus, Type::kNumber, 1, 1024},
    {"registers_per_block", kCuda, Type::kNumber, 1, 1 << 24},
    {"l2_cache_size_bytes", kCuda, Type::kNumber, 0, kMostBytes},
    {"texture_spatial_limit", kOpenCl, Type::kNumber, 0, 1 << 24},
    {"max_function_args", kOpenCl, Type::kNumber, 1, 1 << 24},
    {"libs", kAll, Type::kWords},
    {"opt-level", kCpu, Type::kNumber, 0, 3},
    {"fast-math", kCpu, Type::kFlag},
    {"vector-width", kCpu, Type::kNumber, 0, 65536},
    {"workspace-byte-alignment", kCpu, Type::kNumber, 1, 65536},
    {"constants-byte-alignment", kCpu, Type::kNumber, 1, 65536},
});

constexpr std::array<std::string_view, 5> kKindNames{"cpu", "cuda", "opencl", "llvm", "c"};

std::string canonicalKind(const std::string& kind) {
  return kind == "llvm" || kind == "c" ? "cpu" : kind;
}

size_t editDistance(std::string_view a, std::string_view b) {
  std::vector<size_t> row(b.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : a) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced =
          std::exchange(diagonal, row[i]) + (std::tolower(letter) == std::tolower(b[i - 1]) ? 0 : 1);
      row[i] = std::min({replaced, row[i] + 1, row[i - 1] + 1});
    }
  }
  return row.back();
}

const Key& findKey(const std::string& name, const std::string& kind) {
  const uint8_t bit = kind == "cpu" ? kCpu : kind == "cuda" ? kCuda : kind == "opencl" ? kOpenCl : kOther;
  std::vector<std::string> names;
  for (const Key& key : kKeys) {
    if ((key.kinds & bit) == 0) continue;
    if (key.name == name) return key;
    names.emplace_back(key.name);
  }
  fail(ErrorCode::kInvalidArgument, "a {} target has no key {:?}{}\n  its keys are {}", kind,
       name.substr(0, kLongestText), suggestion(name, names), fmt::join(names, ", "));
}

template <class T>
const T& require(const std::string_view key, const TargetValue& value, const char* what) {
  if (const T* held = std::get_if<T>(&value)) return *held;
  fail(ErrorCode::kInvalidArgument, "key {:?} must be {}, not {}", key, what,
       std::array{"true or false", "a number", "a string", "a list", "a config"}[value.index()]);
}

std::string checkedText(const Key& key, const TargetValue& value) {
  const auto& text = require<std::string>(key.name, value, "a string");
  const size_t most = key.type == Type::kText ? kLongestText : kLongestWord;
  if (text.size() > most) fail(ErrorCode::kInvalidArgument, "key {:?} has more than {} bytes", key.name, most);
  const auto isPlain = [](unsigned char c) {
    return std::isalnum(c) != 0 || c == '+' || c == '-' || c == '.' || c == '_';
  };
  if (key.type != Type::kText && (text.empty() || !std::ranges::all_of(text, isPlain))) {
    fail(ErrorCode::kInvalidArgument, "key {:?} takes letters, digits and + - . _, not {:?}", key.name, text);
  }
  return text;
}

std::vector<std::string> checkedWords(const Key& key, const TargetValue& value) {
  std::vector<std::string> words;
  if (const auto* joined = std::get_if<std::string>(&value)) {
    for (const auto word : std::views::split(*joined, ',')) words.emplace_back(word.begin(), word.end());
  } else {
    words = require<std::vector<std::string>>(key.name, value, "a list of strings");
  }
  if (words.size() > kMostWords)
    fail(ErrorCode::kInvalidArgument, "key {:?} has more than {} words", key.name, kMostWords);
  for (const std::string& word : words) checkedText(key, word);
  return words;
}

TargetConfig checkedHost(const TargetValue& value, const TagFinder& findTag) {
  const auto* text = std::get_if<std::string>(&value);
  TargetConfig given = text != nullptr ? configFromOptions(*text) : require<TargetConfig>("host", value, "a target");
  given.erase("host");
  TargetConfig host = resolveConfig(given, findTag);
  if (host.at("kind") != TargetValue("cpu")) fail(ErrorCode::kInvalidArgument, "key \"host\" must be a CPU");
  return host;
}

TargetValue checkedValue(const Key& key, const TargetValue& value, const TagFinder& findTag) {
  if (key.type == Type::kFlag) return require<bool>(key.name, value, "true or false");
  if (key.type == Type::kWords) return checkedWords(key, value);
  if (key.type == Type::kTarget) return checkedHost(value, findTag);
  if (key.type != Type::kNumber) return checkedText(key, value);
  const int64_t number = require<int64_t>(key.name, value, "an integer");
  if (number >= key.least && number <= key.most) return number;
  fail(ErrorCode::kInvalidArgument, "key {:?} must be from {} to {}, not {}", key.name, key.least, key.most, number);
}

/// A detected GPU is what it is, even where no kernel will run on it.
void checkArch(const std::string& arch, bool isDetected) {
  int number = 0;
  const char* end = arch.data() + arch.size();
  const char* suffix = arch.starts_with("sm_") ? std::from_chars(arch.data() + 3, end, number).ptr : end;
  const bool hasValidSuffix = suffix == end || (suffix + 1 == end && (*suffix == 'a' || *suffix == 'f'));
  if (number < (isDetected ? 20 : 75) || number > 255 || !hasValidSuffix) {
    fail(ErrorCode::kInvalidArgument, R"(key "arch" must be like "sm_90", from "sm_75" on, not {:?})", arch);
  }
}

std::string textIn(const TargetConfig& config, const std::string& key) {
  const auto found = config.find(key);
  return found != config.end() ? require<std::string>(key, found->second, "a string") : "";
}

}  // namespace

bool isKind(std::string_view name) {
  return std::ranges::count(kKindNames, name) != 0;
}

std::string suggestion(std::string_view wrong, std::span<const std::string> names) {
  if (names.empty() || wrong.size() > kLongestText) return "";
  const auto distanceTo = [&](const std::string& name) {
    const size_t edits = editDistance(wrong, name);
    return wrong.size() > 1 && name.find(wrong) != std::string::npos
               ? std::min<size_t>(edits, name.starts_with(wrong) ? 0 : 2)
               : edits;
  };
  const std::string& nearest = *std::ranges::min_element(
      names, {}, [&](const std::string& name) { return std::pair(distanceTo(name), name.size()); });
  return distanceTo(nearest) <= std::max<size_t>(2, wrong.size() / 2) ? fmt::format("; did you mean {:?}?", nearest)
                                                                      : "";
}

TargetConfig resolveConfig(const TargetConfig& config, const TagFinder& findTag) {
  const std::string given = textIn(config, "kind");
  const std::string tag = textIn(config, "tag");
  if (given.empty() && tag.empty()) fail(ErrorCode::kInvalidArgument, R"(a target needs a "kind" or a "tag")");
  const std::optional<TargetConfig> base = tag.empty() ? std::nullopt : findTag(tag);
  if (!base && given.empty()) fail(ErrorCode::kNotFound, "there is no target tag {:?}", tag.substr(0, kLongestText));

  TargetConfig resolved = base.value_or(TargetConfig());
  const std::string kind = base ? textIn(resolved, "kind") : canonicalKind(given);
  if (!given.empty() && canonicalKind(given) != kind)
    fail(ErrorCode::kInvalidArgument, "the tag {:?} is of the kind {}, not {:?}", tag, kind, given);
  if (!base && !isKind(kind) && !config.contains("uri")) {
    const std::vector<std::string> names(kKindNames.begin(), kKindNames.end());
    fail(ErrorCode::kInvalidArgument, "there is no target kind {:?}{}\n  the kinds are {}",
         kind.substr(0, kLongestText), suggestion(kind, names), fmt::join(names, ", "));
  }
  for (const auto& [name, value] : config) {
    if (name != "tag" || (!base && !tag.empty())) resolved[name] = checkedValue(findKey(name, kind), value, findTag);
  }
  resolved["kind"] = kind;
  if (given == "c") resolved.try_emplace("freestanding", true);
  if (resolved.contains("arch")) checkArch(textIn(resolved, "arch"), resolved.contains("uri"));
  if (kind == "cpu" && ProcessorTarget(resolved).isBareMetal()) resolved["freestanding"] = true;
  return resolved;
}

TargetConfig configFromOptions(const std::string& text) {
  const std::vector<std::string> words = wordsOf(text);
  if (words.empty()) fail(ErrorCode::kInvalidArgument, "a target is empty");
  TargetConfig config{{isKind(words[0]) ? "kind" : "tag", words[0]}};
  for (size_t i = 1; i < words.size(); ++i) {
    const std::string& word = words[i];
    const size_t start = word.find_first_not_of('-');
    const size_t equals = word.find('=');
    if (start == 0 || start == std::string::npos)
      fail(ErrorCode::kInvalidArgument, "{:?} is not like -key=value", word);
    const std::string key = word.substr(start, equals - start);
    const bool valueFollows = i + 1 < words.size() && !words[i + 1].starts_with('-');
    const std::string value = equals != std::string::npos ? word.substr(equals + 1)
                              : valueFollows              ? words[++i]
                                                          : "true";
    const auto* known = std::ranges::find(kKeys, key, &Key::name);
    int64_t number = 0;
    const auto [end, error] = std::from_chars(value.data(), value.data() + value.size(), number);
    const bool isNumber = error == std::errc() && end == value.data() + value.size();
    config[key] = known == kKeys.end()                                                  ? TargetValue(value)
                  : known->type == Type::kNumber && isNumber                            ? TargetValue(number)
                  : known->type == Type::kFlag && (value == "true" || value == "false") ? TargetValue(value == "true")
                                                                                        : TargetValue(value);
  }
  return config;
}

}  // namespace ferrule::detail
