/// Times the function registry's two lookups beside a scan that reads one byte at a time, as microTVM's does.
#include <ferrule/func_index.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <random>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

size_t scanBytes(const TVMFuncRegistry& registry, const char* wanted) {
  size_t index = 0;
  for (const char* next = TVMFuncRegistry_Get0thFunctionName(&registry); *next != '\0'; ++next, ++index) {
    const char* letter = wanted;
    for (; *letter == *next && *next != '\0'; ++letter) ++next;
    if (*letter == *next) break;
    while (*next != '\0') {
      ++next;
      asm("" : "+r"(next));  // Keeps the compiler from making a call of strlen of this loop.
    }
  }
  return index;
}

std::string shortName(size_t index, std::mt19937& random) {
  std::string name(3 + random() % 7, ' ');
  for (char& letter : name) letter = static_cast<char>('a' + random() % 26);
  return name.insert(random() % name.size(), std::to_string(index));
}

std::string generatedName(size_t index, std::mt19937& random) {
  const std::vector<std::string> kinds{"nn_conv2d_add_nn_relu", "nn_dense_add", "reshape", "nn_max_pool2d", "add_cast"};
  return "tvmgen_default_fused_" + kinds[random() % kinds.size()] + "_" + std::to_string(index);
}

/// The nanoseconds of one lookup, in the best of several passes over names in random order.
template <class LookUp>
double timeOf(const std::vector<std::string>& names, const std::vector<size_t>& order, const LookUp& lookUp) {
  using Clock = std::chrono::steady_clock;
  auto best = Clock::duration::max();
  for (const auto end = Clock::now() + std::chrono::milliseconds(200); Clock::now() < end;) {
    const auto start = Clock::now();
    for (const size_t index : order) {
      if (lookUp(names[index].c_str()) != index) throw std::runtime_error("a lookup gave the wrong index");
    }
    best = std::min(best, Clock::now() - start);
  }
  return std::chrono::duration<double, std::nano>(best).count() / static_cast<double>(order.size());
}

void compare(const char* kind, std::string (*makeName)(size_t, std::mt19937&), uint16_t count) {
  std::mt19937 random(1);
  std::vector<std::string> names;
  std::string table(reinterpret_cast<const char*>(&count), sizeof count);
  while (names.size() < count) table += names.emplace_back(makeName(names.size(), random)) + '\0';
  std::vector<size_t> order((1 << 22) / count);  // Too long for the branch predictor to learn.
  std::ranges::generate(order, [&] { return random() % count; });
  const TVMFuncRegistry registry{table.c_str(), nullptr};
  std::vector<FerruleFuncSlot> slots(FERRULE_FUNC_INDEX_SLOTS(count));
  FerruleFuncIndex hashed{};
  ferruleFuncIndexCreate(&hashed, &registry, slots.data(), slots.size());

  tvm_function_index_t found = 0;
  const double bytes = timeOf(names, order, [&](const char* name) { return scanBytes(registry, name); });
  const double plain =
      timeOf(names, order, [&](const char* name) { return TVMFuncRegistry_Lookup(&registry, name, &found), found; });
  const double indexed =
      timeOf(names, order, [&](const char* name) { return ferruleFuncIndexLookup(&hashed, name, &found), found; });
  std::printf("| %s | %d | %.0f ns | %.0f ns | %.1f× | %.0f ns | %.0f× |\n", kind, count, bytes, plain, bytes / plain,
              indexed, bytes / indexed);
}

}  // namespace

int main() try {
  std::puts("| Names | Count | Byte by byte | Plain | Ratio | Indexed | Ratio |\n|---|---|---|---|---|---|---|");
  for (const uint16_t count : {16, 256, 4096}) compare("About 9 bytes", shortName, count);
  for (const uint16_t count : {16, 256, 4096}) compare("As TVM generates them", generatedName, count);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
