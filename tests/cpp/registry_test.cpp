#include <ferrule/log.hpp>
#include <ferrule/registry.hpp>

#include <fstream>

#include "support.hpp"

namespace ferrule::test {
namespace {

constexpr FerruleOperator kOperator{
    nullptr, 0, nullptr, nullptr, [](const void*, FerruleDefinition*) { return "unused"; }, nullptr};

FerruleCreator creatorNamed(const char* name, const char* version = "1") {
  return {FERRULE_ABI_VERSION, "", name, version, &kOperator, nullptr};
}

struct Counts {
  int clones = 0;
  int releases = 0;
  int alive = 0;
};

class Counted : public PluginResource {
 public:
  explicit Counted(Counts& counts, int32_t result = 0) : counts_(counts), result_(result) { ++counts_.alive; }
  ~Counted() override { --counts_.alive; }

  PluginResource* clone() const override {
    ++counts_.clones;
    return new Counted(counts_, result_);
  }

  int32_t release() override {
    ++counts_.releases;
    return result_;
  }

 private:
  Counts& counts_;
  int32_t result_;
};

class Registry : public testing::Test {
 protected:
  Registry() { registry.setErrorRecorder(&errors); }

  std::string lastError() {
    const std::vector<Error> all = errors.errors();
    errors.clear();
    return all.empty() ? "nothing was recorded" : all.back().what();
  }

  /// Whether anything holds the resource of this key.
  bool isAcquired(const char* key) {
    Counts counts;
    const Counted probe(counts);
    registry.acquirePluginResource(key, &probe);
    registry.releasePluginResource(key);
    return counts.clones == 0;
  }

  ErrorLog errors;
  PluginRegistry registry;
  FerruleCreator decode = creatorNamed("Decode");
};

TEST_F(Registry, EveryByteOfANameCounts) {
  std::vector<std::string> names;
  for (size_t size = 1; size <= 40; ++size) {
    for (size_t at = 0; at <= size; ++at) names.push_back(std::string(size, 'a').replace(at, 1, at < size ? "b" : ""));
  }
  for (const std::string& name : names) ASSERT_TRUE(registry.registerCreator(decode, name.c_str())) << name;
  for (int pass = 0; pass < 2; ++pass) {
    for (const std::string& name : names) ASSERT_EQ(registry.getCreator("Decode", "1", name.c_str())->nameSpace, name);
  }
  EXPECT_EQ(registry.getCreator("Decode", "1", "aca"), nullptr);
}

TEST_F(Registry, ACreatorIsKnownByNamespaceNameAndVersion) {
  const FerruleCreator second = creatorNamed("Decode", "2");
  const FerruleCreator twin = creatorNamed("Decode");
  EXPECT_TRUE(registry.registerCreator(decode, "acme"));
  EXPECT_TRUE(registry.registerCreator(decode, ""));
  EXPECT_TRUE(registry.registerCreator(second, "acme"));
  EXPECT_FALSE(registry.registerCreator(twin, "acme"));
  EXPECT_THAT(lastError(), HasSubstr("acme::Decode version 1 is registered already"));
  EXPECT_EQ(registry.getCreator("Decode", "1")->abi, &decode);
  EXPECT_EQ(registry.getCreator("Decode", "2", "acme")->abi, &second);
  EXPECT_EQ(registry.getCreator("Decode", "2"), nullptr);

  const auto snapshot = registry.getAllCreators();
  EXPECT_FALSE(registry.deregisterCreator(twin));
  EXPECT_TRUE(registry.deregisterCreator(decode));
  EXPECT_FALSE(registry.deregisterCreator(decode));
  EXPECT_EQ(registry.getCreator("Decode", "1", "acme"), nullptr);
  EXPECT_EQ(registry.getAllCreators().size(), 1U);
  ASSERT_EQ(snapshot.size(), 3U);
  EXPECT_EQ(snapshot[1]->nameSpace, "acme");
}

TEST_F(Registry, NamesMayTake1024BytesWithTheirNul) {
  const std::string longest(1023, 'n');
  const std::string tooLong(1024, 'n');
  const FerruleCreator fits = creatorNamed(longest.c_str(), longest.c_str());
  EXPECT_TRUE(registry.registerCreator(fits, longest.c_str()));
  EXPECT_NE(registry.getCreator(longest.c_str(), longest.c_str(), longest.c_str()), nullptr);
  EXPECT_FALSE(registry.registerCreator(decode, tooLong.c_str()));
  EXPECT_THAT(lastError(), HasSubstr("namespace takes more than 1024 bytes"));
  EXPECT_FALSE(registry.registerCreator(creatorNamed(tooLong.c_str()), ""));
  EXPECT_FALSE(registry.registerCreator(creatorNamed("A", tooLong.c_str()), ""));
  const std::vector<char> unterminated(1024, 'n');
  EXPECT_EQ(registry.getCreator(unterminated.data(), "1"), nullptr);
  EXPECT_THAT(lastError(), HasSubstr("name takes more than 1024 bytes"));
}

TEST_F(Registry, NullAndIncompleteArgumentsAreRefused) {
  EXPECT_FALSE(registry.registerCreator(decode, nullptr));
  EXPECT_FALSE(registry.registerCreator({FERRULE_ABI_VERSION, "", "Hollow", "1", nullptr, nullptr}, ""));
  EXPECT_EQ(registry.getCreator(nullptr, "1"), nullptr);
  EXPECT_EQ(registry.loadLibrary(nullptr), nullptr);
  registry.deregisterLibrary(nullptr);
  EXPECT_EQ(registry.acquirePluginResource("key", nullptr), nullptr);
  EXPECT_NE(registry.releasePluginResource(nullptr), 0);
  EXPECT_EQ(errors.errors().size(), 7U);
}

TEST_F(Registry, FindsEachOfThousandsAsTheyComeAndGo) {
  std::vector<std::string> names(3000);
  std::vector<FerruleCreator> creators(names.size());
  for (size_t i = 0; i < names.size(); ++i) {
    names[i] = "Op" + std::to_string(i);
    creators[i] = creatorNamed(names[i].c_str());
    ASSERT_TRUE(registry.registerCreator(creators[i], ""));
  }
  for (size_t i = 0; i < names.size(); i += 30) registry.deregisterCreator(creators[i]);
  for (size_t i = 0; i < names.size(); ++i) EXPECT_EQ(registry.findCreator(names[i], "1", "") != nullptr, i % 30 != 0);
}

TEST_F(Registry, AChildSearchesAndMayShadowItsParent) {
  PluginRegistry child(&registry);
  const FerruleCreator shadow = creatorNamed("Decode");
  registry.registerCreator(decode, "");
  EXPECT_TRUE(child.isParentSearchEnabled());
  EXPECT_EQ(child.getCreator("Decode", "1")->abi, &decode);
  EXPECT_NE(child.getCreator("Letterbox", "1", "ferrule"), nullptr);
  EXPECT_THAT(child.getAllCreators(), IsEmpty());

  child.setParentSearchEnabled(false);
  EXPECT_FALSE(child.isParentSearchEnabled());
  EXPECT_EQ(child.getCreator("Decode", "1"), nullptr);
  EXPECT_THAT(lastError(), HasSubstr("parent search is off"));

  child.setParentSearchEnabled(true);
  EXPECT_TRUE(child.registerCreator(shadow, ""));
  EXPECT_EQ(child.getCreator("Decode", "1")->abi, &shadow);
  EXPECT_EQ(newestCreator(child.getVisibleCreators(), "", "Decode")->abi, &shadow);
  EXPECT_EQ(registry.getCreator("Decode", "1")->abi, &decode);
}

TEST_F(Registry, AnotherKindIsAMiss) {
  EXPECT_NE(registry.getCreator("onnxruntime", "1", "ferrule", CreatorKind::kDelegate), nullptr);
  EXPECT_EQ(registry.getCreator("onnxruntime", "1", "ferrule", CreatorKind::kOperator), nullptr);
  EXPECT_THAT(lastError(), HasSubstr("registered, but as a delegate"));
  EXPECT_EQ(PluginRegistry::global().getAllCreators(CreatorKind::kDelegate).size(), 1U);
}

TEST_F(Registry, ACreatorThatCameAfterTheMissIsNotCalledAnotherKind) {
  EXPECT_THAT(registry.explainMiss("onnxruntime", "1", "ferrule", CreatorKind::kDelegate),
              HasSubstr("which is not registered\n  registered now: ferrule::onnxruntime"));
}

TEST_F(Registry, AMissNamesTheNearMatches) {
  const FerruleCreator lowerCase = creatorNamed("addbias", "2");
  registry.loadLibrary(library("plain").c_str());
  registry.registerCreator(lowerCase, "other");
  EXPECT_EQ(registry.explainMiss("AddBias", "2", "c", CreatorKind::kOperator, "libnew.so"),
            "c::AddBias version 2, which is not registered\n"
            "  it was built with libnew.so\n"
            "  registered now: c::AddBias version 1 (libplain.so), other::addbias version 2");
}

TEST_F(Registry, TheNewestVersionIsChosenByNumber) {
  const std::vector creators{creatorNamed("A", "9"), creatorNamed("A", "10"), creatorNamed("A", "beta")};
  for (const FerruleCreator& creator : creators) registry.registerCreator(creator, "");
  const auto all = registry.getAllCreators();
  EXPECT_EQ(newestCreator(all, "", "A")->version, "10");
  EXPECT_EQ(newestCreator(all, "", "A", 9)->version, "9");
  EXPECT_EQ(newestCreator(all, "", "A", 8)->version, "beta");
  EXPECT_EQ(newestCreator(all, "", "B"), nullptr);
}

TEST_F(Registry, ALibraryLoadsWholeOrNotAtAll) {
  const FerruleCreator clash = creatorNamed("Take");
  registry.registerCreator(clash, "zoo");
  EXPECT_EQ(registry.loadLibrary(library("zoo").c_str()), nullptr);
  EXPECT_THAT(lastError(), AllOf(HasSubstr("libzoo.so"), HasSubstr("zoo::Take version 1 is registered already")));
  EXPECT_EQ(registry.getAllCreators().size(), 1U);
  EXPECT_FALSE(isMapped("libzoo.so"));

  PluginRegistry child(&registry);
  EXPECT_NE(child.loadLibrary(library("zoo").c_str()), nullptr);
  EXPECT_EQ(child.loadLibrary(library("zoo").c_str()), nullptr);
}

TEST_F(Registry, ALibraryStaysMappedUntilItsLastHandleIsGone) {
  auto* handle = registry.loadLibrary(library("plain").c_str());
  CreatorHandle creator = registry.getCreator("AddBias", "1", "c");
  registry.deregisterLibrary(handle);
  EXPECT_EQ(registry.getCreator("AddBias", "1", "c"), nullptr);
  EXPECT_TRUE(isMapped("libplain.so"));
  EXPECT_TRUE(isAcquired("c::library"));
  EXPECT_STREQ(creator->abi->name, "AddBias");

  creator.reset();
  EXPECT_FALSE(isMapped("libplain.so"));
  EXPECT_FALSE(isAcquired("c::library"));
  registry.loadLibrary(library("plain").c_str());
  registry.deregisterLibrary(handle);
  EXPECT_THAT(lastError(), HasSubstr("does not have"));
  EXPECT_NE(registry.getCreator("AddBias", "1", "c"), nullptr);
}

TEST_F(Registry, AResourceKeepsTheLibraryThatMadeItMapped) {
  Counts counts;
  const Counted unused(counts);
  auto* handle = registry.loadLibrary(library("plain").c_str());
  registry.acquirePluginResource("c::library", &unused);
  registry.deregisterLibrary(handle);
  EXPECT_TRUE(isMapped("libplain.so"));
  EXPECT_EQ(registry.releasePluginResource("c::library"), 0);
  EXPECT_FALSE(isMapped("libplain.so"));
}

TEST_F(Registry, WhatIsNoPluginIsRefusedWithTheCause) {
  const auto refusal = [&](const std::filesystem::path& path) {
    EXPECT_EQ(registry.loadLibrary(path.c_str()), nullptr);
    return lastError();
  };
  const auto cut = std::filesystem::path(testing::TempDir()) / "libcut.so";
  std::filesystem::copy_file(library("zoo"), cut, std::filesystem::copy_options::overwrite_existing);
  std::filesystem::resize_file(cut, 5000);
  EXPECT_THAT(refusal(cut), HasSubstr("cut short"));
  std::ofstream(cut) << "some text";
  EXPECT_THAT(refusal(cut), HasSubstr("not a shared library"));
  std::filesystem::remove(cut);
  EXPECT_THAT(refusal(cut), HasSubstr("No such file"));
  EXPECT_THAT(refusal("libm.so.6"), HasSubstr("No such file")) << "nothing is searched";
  EXPECT_THAT(refusal(library("zoo").parent_path() / "../libferrule.so"),
              HasSubstr("does not export ferrulePluginLibrary"));
  EXPECT_THAT(refusal(library("plain_future")), HasSubstr("ABI version 99, and this Ferrule has version 2"));
}

TEST_F(Registry, AResourceIsClonedOnceAndReleasedAtZero) {
  Counts counts;
  PluginRegistry other;
  FerruleResource* first = nullptr;
  {
    const Counted original(counts);
    first = registry.acquirePluginResource("shared", &original);
    EXPECT_NE(first, &original);
    EXPECT_EQ(other.acquirePluginResource("shared", &original), first);
  }
  EXPECT_EQ(counts.clones, 1);
  EXPECT_EQ(registry.releasePluginResource("shared"), 0);
  EXPECT_EQ(counts.releases, 0);
  EXPECT_EQ(registry.releasePluginResource("shared"), 0);
  EXPECT_EQ(counts.releases, 1);
  EXPECT_EQ(counts.alive, 0);
  EXPECT_NE(registry.releasePluginResource("shared"), 0);
  EXPECT_THAT(lastError(), HasSubstr("not acquired"));
}

TEST_F(Registry, AResourceThatFailsLeavesItsKeyFree) {
  const FerruleResource barren{[](const FerruleResource*) -> FerruleResource* { return nullptr; }, nullptr};
  EXPECT_EQ(registry.acquirePluginResource("key", &barren), nullptr);
  EXPECT_THAT(lastError(), HasSubstr("cloning it failed"));
  Counts counts;
  const Counted stubborn(counts, 7);
  EXPECT_NE(registry.acquirePluginResource("key", &stubborn), nullptr);
  EXPECT_EQ(registry.releasePluginResource("key"), 7);
  EXPECT_FALSE(isAcquired("key"));
}

TEST_F(Registry, TheRecorderIsCountedAndInherited) {
  EXPECT_EQ(PluginRegistry::global().getErrorRecorder(), nullptr);
  EXPECT_EQ(errors.refCount(), 1);
  ErrorLog own(1);
  {
    PluginRegistry child(&registry);
    EXPECT_EQ(child.getErrorRecorder(), &errors);
    child.setErrorRecorder(&own);
    child.setErrorRecorder(&own);
    EXPECT_EQ(own.refCount(), 1);
    child.getCreator("A", "1");
    child.getCreator("B", "1");
  }
  EXPECT_EQ(own.refCount(), 0);
  EXPECT_TRUE(own.hasOverflowed());
  EXPECT_EQ(own.errors().at(0).code(), ErrorCode::kNotFound);
  EXPECT_THAT(errors.errors(), IsEmpty());
  registry.setErrorRecorder(nullptr);
  EXPECT_EQ(errors.refCount(), 0);
}

TEST_F(Registry, BuildersAndEnginesReportToItsRecorder) {
  const std::string graph = "(float[N] x) => (float[N] y) { y = c.AddBias(x) }";
  EXPECT_THROW(buildGraph(graph, {.runtime = {.registry = &registry}}), Error);
  EXPECT_THAT(lastError(), HasSubstr("needs c::AddBias"));
  registry.loadLibrary(library("plain").c_str());
  EXPECT_THROW(buildGraph(graph, {.runtime = {.registry = &registry}}).context().run({}), Error);
  EXPECT_THAT(lastError(), HasSubstr("input \"x\" is missing"));
}

TEST_F(Registry, APluginLogsThroughTheLogger) {
  std::string logged;
  setLogger([&](LogLevel /*level*/, std::string_view message) { logged = message; });
  registry.loadLibrary(library("plain").c_str());
  setLogger(nullptr);
  EXPECT_EQ(logged, "the C plugin is loaded");
}

}  // namespace
}  // namespace ferrule::test
