#include "registry/creator.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>

#include "core/fail.hpp"
#include "core/words.hpp"
#include "registry/resources.hpp"

namespace ferrule {
namespace detail {
namespace {

void requireKnownAbi(uint32_t version) {
  if (version >= 1 && version <= FERRULE_ABI_VERSION) return;
  fail(ErrorCode::kPlugin, "it was built for plugin ABI version {}, and this Ferrule has version {}", version,
       FERRULE_ABI_VERSION);
}

/// The services go first, so that resources are released while their code is mapped.
struct OpenLibrary {
  explicit OpenLibrary(SharedObject object) : code(std::move(object)), host(&code) {}

  SharedObject code;
  HostServices host;
};

}  // namespace

std::string_view checkedName(const char* text, const char* what) {
  if (text == nullptr) fail(ErrorCode::kInvalidArgument, "{} is null", what);
  const std::string_view name = boundedName(text);
  if (!isName(name)) fail(ErrorCode::kInvalidArgument, "{} takes more than {} bytes with its NUL", what, kMaxNameBytes);
  return name;
}

CreatorHandle makeCreator(const FerruleCreator& abi, const char* nameSpace, const std::string& library,
                          std::shared_ptr<const SharedObject> code) {
  requireKnownAbi(abi.abiVersion);
  Creator creator{std::string(checkedName(nameSpace, "a creator's namespace")),
                  std::string(checkedName(abi.name, "a creator's name")),
                  std::string(checkedName(abi.version, "a creator's version")),
                  abi.op != nullptr ? CreatorKind::kOperator : CreatorKind::kDelegate,
                  {},
                  library,
                  &abi,
                  std::move(code)};
  creator.uris = wordsOf(abi.uris != nullptr ? abi.uris : "");
  for (const std::string& uri : creator.uris) {
    if (uri.find("://") == std::string::npos)
      fail(ErrorCode::kPlugin, "{} declares {:?}, which is no URI", describe(creator), uri);
  }
  if (creator.name.empty()) fail(ErrorCode::kInvalidArgument, "a creator's name is empty");
  const bool isOperator = abi.op != nullptr && abi.op->define != nullptr && abi.delegate == nullptr;
  const bool isDelegate =
      abi.op == nullptr && abi.delegate != nullptr && abi.delegate->create != nullptr && abi.delegate->run != nullptr;
  if (!isOperator && !isDelegate) {
    fail(ErrorCode::kPlugin, "{} is neither an operator with `define` nor a delegate with `create` and `run`",
         describe(creator));
  }
  for (size_t i = 0; isOperator && i < abi.op->fieldCount; ++i) {
    const FerruleField& field = abi.op->fields[i];
    creator.fields.push_back(
        {std::string(checkedName(field.name, "a field's name")), fromAbi(field), field.required != 0});
  }
  return std::make_shared<const Creator>(std::move(creator));
}

std::shared_ptr<const SharedObject> openLibrary(const SharedObject& code, const std::string& name,
                                                std::vector<CreatorHandle>& creators) {
  const auto entry = reinterpret_cast<decltype(&ferrulePluginLibrary)>(code.find("ferrulePluginLibrary"));
  if (entry == nullptr) fail(ErrorCode::kPlugin, "it is no Ferrule plugin: it does not export ferrulePluginLibrary");
  const FerruleLibrary* table = entry();
  if (table == nullptr) fail(ErrorCode::kPlugin, "its ferrulePluginLibrary returned null");
  requireKnownAbi(table->abiVersion);

  const auto library = std::make_shared<OpenLibrary>(code);
  std::shared_ptr<const SharedObject> shared(library, &library->code);
  for (const FerruleCreator* abi : std::span(table->creators, table->creatorCount)) {
    if (abi == nullptr) fail(ErrorCode::kPlugin, "one of its creators is null");
    creators.push_back(makeCreator(*abi, abi->nameSpace, name, shared));
  }
  const FerruleStatus status = table->load != nullptr ? table->load(&library->host) : nullptr;
  if (status != nullptr) fail(ErrorCode::kPlugin, "it refused to load: {}", status);
  return shared;
}

std::string describe(const Creator& creator) {
  const std::string file = std::filesystem::path(creator.library).filename();
  return fmt::format("{} version {}{}", qualifiedName(creator.nameSpace, creator.name), creator.version,
                     file.empty() ? "" : " (" + file + ")");
}

}  // namespace detail

std::string qualifiedName(const std::string& nameSpace, const std::string& name) {
  return nameSpace.empty() ? name : nameSpace + "::" + name;
}

CreatorHandle newestCreator(const std::vector<CreatorHandle>& sorted, const std::string& nameSpace,
                            const std::string& name, int64_t most) {
  const auto nameOf = [](const CreatorHandle& creator) { return std::tie(creator->nameSpace, creator->name); };
  CreatorHandle newest;
  int64_t highest = INT64_MIN;
  for (const CreatorHandle& creator : std::ranges::equal_range(sorted, std::tie(nameSpace, name), {}, nameOf)) {
    const char* end = creator->version.data() + creator->version.size();
    int64_t number = INT64_MIN;
    if (std::from_chars(creator->version.data(), end, number).ptr != end) number = INT64_MIN;
    if (number <= most && number >= highest) std::tie(newest, highest) = std::tie(creator, number);
  }
  return newest;
}

}  // namespace ferrule
