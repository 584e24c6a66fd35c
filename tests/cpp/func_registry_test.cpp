#include <ferrule/func_index.h>
#include <gtest/gtest.h>
#include <sys/mman.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <map>
#include <random>
#include <string>
#include <vector>

namespace {

template <int Result>
int give(TVMValue* /*args*/, int* /*codes*/, int /*count*/, TVMValue* /*result*/, int* /*code*/, void* /*resource*/) {
  return Result;
}

constexpr std::array<TVMBackendPackedCFunc, 3> kFunctions{give<0>, give<1>, give<2>};
// As TVM's code generator writes it.
constexpr TVMFuncRegistry kGenerated{"\003\000tvmgen_default_add\000add\000tvmgen_default_add_1\000",
                                     kFunctions.data()};
constexpr ferrule::FuncSlots<3> kSlots(kGenerated.names);
constexpr FerruleFuncIndex kIndex = kSlots.indexOf(kGenerated);

constexpr int kAbsent = 0xABCD;

int lookUp(const TVMFuncRegistry& registry, const std::string& name) {
  tvm_function_index_t index = kAbsent;
  const int code = TVMFuncRegistry_Lookup(&registry, name.c_str(), &index);
  EXPECT_EQ(code, index == kAbsent ? 256 : 0);
  return index;
}

int lookUp(const FerruleFuncIndex& table, const std::string& name) {
  tvm_function_index_t index = kAbsent;
  const int code = ferruleFuncIndexLookup(&table, name.c_str(), &index);
  EXPECT_EQ(code, index == kAbsent ? 256 : 0);
  return index;
}

/// Few letters, so that names are often each other's beginnings and ends. 1 and 128 are the neighbours of NUL in a
/// word.
std::string randomName(std::mt19937& random) {
  std::string name(random() % 8 == 0 ? random() % 90 : random() % 5, 'a');
  for (char& letter : name) letter = "ab\x01\x80\xff"[random() % 5];
  return name;
}

static_assert(kTvmErrorRegistryFull == 258 && kTvmErrorFunctionRegistryFull == 258);

TEST(FuncRegistry, ReadsATableThatTvmGenerated) {
  EXPECT_EQ(TVMFuncRegistry_GetNumFuncs(&kGenerated), 3);
  EXPECT_STREQ(TVMFuncRegistry_Get0thFunctionName(&kGenerated), "tvmgen_default_add");
  const std::map<std::string, int> expected{{"tvmgen_default_add", 0}, {"add", 1},      {"tvmgen_default_add_1", 2},
                                            {"dd", kAbsent},           {"ad", kAbsent}, {"", kAbsent}};
  for (const auto& [name, index] : expected) {
    EXPECT_EQ(lookUp(kGenerated, name), index) << name;
    EXPECT_EQ(lookUp(kIndex, name), index) << name;
  }
  TVMBackendPackedCFunc function = nullptr;
  EXPECT_EQ(TVMFuncRegistry_GetByIndex(&kGenerated, 2, &function), 0);
  EXPECT_EQ(TVMFuncRegistry_GetByIndex(&kGenerated, 3, &function), 257);
  EXPECT_EQ(function, give<2>);
}

TEST(FuncRegistry, AgreesWithAMapInEveryBufferAndKeepsWithinIt) {
  constexpr size_t kGuard = 64;
  constexpr size_t kEntry = 11 + sizeof(void*);
  std::mt19937 random(1);
  for (size_t size = 0; size <= 260; ++size) {
    for (size_t offset = 0; offset < 16; ++offset) {
      // Guards that read as names would fool a scan that looked past its table.
      std::vector<uint8_t> memory(2 * kGuard + offset + size);
      for (size_t i = 0; i < memory.size(); ++i) memory[i] = i % 2 == 0 ? 'a' : 0;
      const std::vector<uint8_t> before = memory;
      uint8_t* buffer = memory.data() + kGuard + offset;
      TVMMutableFuncRegistry made{};
      ASSERT_EQ(TVMMutableFuncRegistry_Create(&made, buffer, size), size < kEntry ? 260 : 0);
      if (size < kEntry) {
        ASSERT_EQ(memory, before);
        continue;
      }
      const auto funcs = reinterpret_cast<uintptr_t>(made.registry.funcs);
      ASSERT_EQ(made.max_functions, size / kEntry);
      ASSERT_EQ(funcs, (reinterpret_cast<uintptr_t>(buffer) + size) / sizeof(void*) * sizeof(void*) -
                           size / kEntry * sizeof(void*));

      std::map<std::string, std::pair<int, TVMBackendPackedCFunc>> model;
      size_t room = funcs - reinterpret_cast<uintptr_t>(buffer) - 2;
      for (int step = 0; step < 24; ++step) {
        const std::string name = step == 12 && room > 1 ? std::string(room - random() % 2, 'c') : randomName(random);
        const TVMBackendPackedCFunc function = kFunctions[random() % 3];
        const bool override = random() % 2 == 0;
        const bool isFull = model.size() == size / kEntry || name.size() + 1 > room;
        const int expected = name.empty() ? 256 : model.contains(name) ? (override ? 0 : 259) : isFull ? 258 : 0;
        ASSERT_EQ(TVMMutableFuncRegistry_Set(&made, name.c_str(), function, override), expected)
            << size << " " << offset;
        if (expected == 0 && !model.contains(name)) room -= name.size() + 1;
        if (expected == 0) model.try_emplace(name, model.size(), nullptr).first->second.second = function;
        ASSERT_EQ(lookUp(made.registry, name), model.contains(name) ? model[name].first : kAbsent);
      }
      ASSERT_EQ(TVMFuncRegistry_GetNumFuncs(&made.registry), model.size());
      for (const auto& [name, entry] : model) {
        ASSERT_EQ(lookUp(made.registry, name), entry.first);
        ASSERT_EQ(made.registry.funcs[entry.first], entry.second);
      }
      ASSERT_TRUE(std::equal(memory.data(), buffer, before.begin()));
      ASSERT_TRUE(std::equal(memory.rbegin(), memory.rbegin() + kGuard, before.rbegin()));
    }
  }
}

TEST(FuncRegistry, BothLookupsFindTheFirstOfANameAndReadNoPageBeyondTheTable) {
  constexpr size_t kPages = 1 << 16;
  auto* pages = static_cast<char*>(mmap(nullptr, 3 * kPages, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ASSERT_EQ(mprotect(pages + kPages, kPages, PROT_READ | PROT_WRITE), 0);
  std::mt19937 random(2);
  for (uint16_t count = 0; count < 200; ++count) {
    std::vector<std::string> names;
    std::string table(reinterpret_cast<const char*>(&count), 2);
    while (names.size() < count) table += names.emplace_back("b" + randomName(random)) + '\0';
    char* place = count % 2 == 0 ? pages + kPages : pages + 2 * kPages - table.size();
    std::ranges::copy(table, place);
    const TVMFuncRegistry registry{place, nullptr};
    std::vector<FerruleFuncSlot> slots(FERRULE_FUNC_INDEX_SLOTS(count));
    FerruleFuncIndex index{};
    ASSERT_EQ(ferruleFuncIndexCreate(&index, &registry, slots.data(), slots.size() - 1), 260);
    ASSERT_EQ(ferruleFuncIndexCreate(&index, &registry, slots.data(), slots.size()), 0);
    for (size_t i = 0; i < count + 30U; ++i) {
      const std::string name = i < count ? names[i] : randomName(random);
      const auto found = std::ranges::find(names, name);
      ASSERT_EQ(lookUp(registry, name), found != names.end() ? found - names.begin() : kAbsent);
      ASSERT_EQ(lookUp(index, name), lookUp(registry, name));
    }
  }
  munmap(pages, 3 * kPages);
}

TEST(FuncRegistry, ItsCountNeverWraps) {
  std::vector<uint8_t> buffer(70000 * (11 + sizeof(void*)));
  TVMMutableFuncRegistry made{};
  ASSERT_EQ(TVMMutableFuncRegistry_Create(&made, buffer.data(), buffer.size()), 0);
  EXPECT_EQ(made.max_functions, 65535);
  for (size_t i = 0; i < 65534; ++i) std::memcpy(&buffer[2 + 2 * i], "x", 2);
  EXPECT_EQ(TVMFuncRegistry_SetNumFuncs(&made.registry, 65534), 0);
  EXPECT_EQ(TVMMutableFuncRegistry_Set(&made, "last", give<1>, 0), 0);
  EXPECT_EQ(TVMMutableFuncRegistry_Set(&made, "beyond", give<1>, 0), 258);
  EXPECT_EQ(TVMMutableFuncRegistry_Set(&made, "last", give<2>, 1), 0);
  EXPECT_EQ(lookUp(made.registry, "last"), 65534);
  EXPECT_EQ(TVMFuncRegistry_GetNumFuncs(&made.registry), 65535);
}

TEST(FuncRegistry, AnIndexFollowsLaterChanges) {
  std::array<uint8_t, 100> buffer{};
  std::array<FerruleFuncSlot, 3> slots{};
  TVMMutableFuncRegistry made{};
  FerruleFuncIndex index{};
  TVMMutableFuncRegistry_Create(&made, buffer.data(), buffer.size());
  TVMMutableFuncRegistry_Set(&made, "early", give<0>, 0);
  ASSERT_EQ(ferruleFuncIndexCreate(&index, &made.registry, slots.data(), slots.size()), 0);
  TVMMutableFuncRegistry_Set(&made, "late", give<1>, 0);
  EXPECT_EQ(lookUp(index, "early"), 0);
  EXPECT_EQ(lookUp(index, "late"), 1);
  TVMFuncRegistry_SetNumFuncs(&made.registry, 0);
  EXPECT_EQ(lookUp(index, "early"), kAbsent);
}

}  // namespace
