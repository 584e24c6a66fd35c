#include <ferrule/target.hpp>

#include <atomic>
#include <thread>

#include "support.hpp"

namespace ferrule::test {
namespace {

// NOLINTNEXTLINE(bugprone-throwing-static-initialization): that is what is tested.
const Target kAddedEarly =
    TargetTagRegistry::global()->addTag("test/early", {{"kind", "llvm"}, {"num-cores", 2}}, false);

TEST(TargetTags, ATagFromStaticInitializationKeepsItsConfigAsGiven) {
  const TargetTagRegistry& tags = *TargetTagRegistry::global();
  EXPECT_EQ(tags.get("test/early"), kAddedEarly);
  EXPECT_EQ(tags.listTags().at("test/early").kind(), "cpu");
  EXPECT_EQ(tags.getConfig("test/early"), (TargetConfig{{"kind", "llvm"}, {"num-cores", 2}}));
  EXPECT_FALSE(tags.get("test/absent"));
  EXPECT_FALSE(tags.getConfig("test/absent"));
}

TEST(TargetTags, OfManyThreadsThatAddOneNameOneWins) {
  std::atomic<int> winners = 0;
  std::vector<std::jthread> threads;
  threads.reserve(8);
  for (int64_t cores = 1; cores <= 8; ++cores) {
    threads.emplace_back([&winners, cores] {
      for (int i = 0; i < 20; ++i) {
        const std::string name = "test/raced" + std::to_string(i);
        try {
          TargetTagRegistry::global()->addTag(name, {{"tag", "aws/graviton3"}, {"num-cores", cores}});
          ++winners;
          EXPECT_EQ(Target(name).get<int64_t>("num-cores"), cores);
        } catch (const Error& error) {
          EXPECT_EQ(error.code(), ErrorCode::kAlreadyExists);
        }
      }
    });
  }
  threads.clear();
  EXPECT_EQ(winners, 20);
}

TEST(TargetTags, AnEngineForAnAbsentMachineSavesButDoesNotRun) {
  const Target board{{"tag", "raspberry-pi/5"}, {"max_threads_per_block", 512}};
  const Engine engine =
      buildGraph("(float[N] x) => (float[N] y) { y = c.AddBias(x) }", {.targets = {board, "arm/cortex-m4"}});
  if (!engine.device().empty()) GTEST_SKIP() << "this machine can stand in for a Raspberry Pi 5";
  const auto saysWhy = AllOf(HasSubstr("holds raspberry-pi/5, which needs"), HasSubstr("holds arm/cortex-m4"),
                             HasSubstr("this machine has cpu://"));
  EXPECT_THAT(errorOf(ErrorCode::kDevice, [&] { engine.run({{"x", floats({1})}}); }), saysWhy);
  EXPECT_THAT(errorOf(ErrorCode::kDevice, [&] { load(engine.bytes()); }), saysWhy);
}

}  // namespace
}  // namespace ferrule::test
