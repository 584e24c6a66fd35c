// Cuts a source into its functions and macros, and follows the names that each uses back from the barriers.
#include <algorithm>
#include <cctype>
#include <set>
#include <utility>

#include "codegen/cpu_module.hpp"

namespace ferrule::detail {
namespace {

using Text = std::string_view;

bool isWordCharacter(unsigned char c) {
  return std::isalnum(c) != 0 || c == '_';
}

/// Takes the next word, "##" or other character, a line's end included, off `text`. Empty at its end.
Text takeToken(Text& text) {
  const auto skipTo = [&](size_t place) { text.remove_prefix(std::min(place, text.size())); };
  while (!text.empty()) {
    if (text.starts_with("//")) {
      skipTo(text.find('\n'));
    } else if (text.starts_with("/*")) {
      skipTo(std::min(text.find("*/", 2), text.size()) + 2);
    } else if (text.starts_with("\\\n") || text.starts_with("\\\r\n")) {
      skipTo(text.find('\n') + 1);
    } else if (text[0] == '"' || text[0] == '\'') {
      size_t end = 1;
      while (end < text.size() && text[end] != text[0] && text[end] != '\n') end += text[end] == '\\' ? 2 : 1;
      skipTo(end < text.size() && text[end] == '\n' ? end : end + 1);
    } else if (text[0] != '\n' && std::isspace(static_cast<unsigned char>(text[0])) != 0) {
      skipTo(1);
    } else {
      break;
    }
  }
  const size_t word = std::ranges::find_if_not(text, isWordCharacter) - text.begin();
  const Text token = text.substr(0, text.starts_with("##") ? 2 : std::max<size_t>(word, 1));
  skipTo(token.size());
  return token;
}

/// What stands for code whose name cannot be told: every kernel is taken to use it.
constexpr Text kUnnamed = "?";

class Scanner {
 public:
  explicit Scanner(Text text) {
    for (Text token; !(token = takeToken(text)).empty();) {
      if (token == "#") {
        readDirective(text);
      } else if (token != "\n") {
        read(token);
      }
    }
    endDeclaration();
  }

  KernelNames kernels() {
    std::set<Text> waiting{"syncBlock", "blockSum", "blockMax", "blockRunningSum"};
    for (std::vector<Text> open(waiting.begin(), waiting.end()); !open.empty();) {
      const Text name = open.back();
      open.pop_back();
      // A pasted name might be that of any function of the module's.
      if (pastes_ && !users_[name].empty()) waiting.insert(kUnnamed);
      for (const Text user : users_[name]) {
        if (waiting.insert(user).second) open.push_back(user);
      }
    }
    KernelNames found;
    for (const Text name : kernels_) found.emplace(name, waiting.contains(name) || waiting.contains(kUnnamed));
    return found;
  }

 private:
  void readDirective(Text& text) {
    std::vector<Text> tokens;
    for (Text token; !(token = takeToken(text)).empty() && token != "\n";) tokens.push_back(token);
    if (tokens.size() < 2 || tokens[0] != "define") return;
    pastes_ |= std::ranges::count(tokens, "##") != 0;
    const bool makesFunctions = std::ranges::count(tokens, "DEVICE_FUNCTION") != 0;
    for (size_t i = 2; i < tokens.size(); ++i) users_[tokens[i]].insert(makesFunctions ? kUnnamed : tokens[1]);
  }

  void read(Text token) {
    // The branches of an #if may each open the same brace.
    if (token == "KERNEL" || (token == "DEVICE_FUNCTION" && depth_ > 0)) endDeclaration();
    tokens_.push_back(token);
    depth_ += token == "{" ? 1 : token == "}" ? -1 : 0;
    if (depth_ <= 0 && (token == "}" || token == ";")) endDeclaration();
  }

  void endDeclaration() {
    const auto parenthesis = std::ranges::find(tokens_, "(");
    const bool isNamed = parenthesis != tokens_.end() && parenthesis - tokens_.begin() >= 2;
    const Text name = isNamed ? parenthesis[-1] : kUnnamed;
    if (isNamed && tokens_[0] == "KERNEL" && isWordCharacter(name[0])) kernels_.insert(name);
    for (const Text token : tokens_) users_[token].insert(name);
    tokens_.clear();
    depth_ = 0;
  }

  std::vector<Text> tokens_;
  int depth_ = 0;
  bool pastes_ = false;
  std::map<Text, std::set<Text>> users_;
  std::set<Text> kernels_;
};

}  // namespace

KernelNames findKernels(std::string_view source) {
  return Scanner(source).kernels();
}

}  // namespace ferrule::detail
