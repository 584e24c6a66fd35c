/// The CPU's thread pool, its default size, and the loop that runs on it.
#include <sched.h>
#include <sys/wait.h>
#include <unistd.h>
#include <ferrule/transport.hpp>

#include <algorithm>
#include <array>
#include <atomic>
#include <fstream>
#include <latch>
#include <map>
#include <numeric>
#include <set>
#include <thread>

#include "core/parallel_for.hpp"
#include "cpu/usable_cores.hpp"
#include "support.hpp"

namespace ferrule::test {
namespace {

using namespace std::chrono_literals;
using testing::Each;

FerruleThreads poolOf(int count) {
  return transport::hostDevice().threads(count);
}

template <class Work>
void runWorkers(int count, Work work) {
  const FerruleThreads threads = poolOf(count);
  threads.run(threads.pool, count, [](void* user, size_t worker) { (*static_cast<Work*>(user))(worker); }, &work);
}

/// The counts are plain, so that ThreadSanitizer checks the order that the pool gives.
bool runsEachWorkerOnce(int count) {
  std::vector<int> runs(count);
  runWorkers(count, [&](size_t worker) { ++runs[worker]; });
  return std::ranges::count(runs, 1) == count;
}

/// Lets the pool forget earlier callers, and its threads go to sleep.
void letPoolRest() {
  std::this_thread::sleep_for(5ms);
}

/// Gives up after a time that only a fault takes.
bool waitUntil(const std::function<bool()>& isTrue) {
  for (int i = 0; i < 30000 && !isTrue(); ++i) std::this_thread::sleep_for(1ms);
  return isTrue();
}

/// The thread of each worker, where each waits for all to have started.
std::vector<pid_t> threadsOfWorkers(int count) {
  std::vector<pid_t> threads(count);
  std::atomic<int> started = 0;
  runWorkers(count, [&](size_t worker) {
    threads[worker] = gettid();
    ++started;
    waitUntil([&] { return started == count; });
  });
  return threads;
}

bool runsInParallel(int count) {
  const std::vector<pid_t> threads = threadsOfWorkers(count);
  return std::ssize(std::set(threads.begin(), threads.end())) == count;
}

TEST(ThreadPool, KeepsEachWorkerOnItsOwnThread) {
  letPoolRest();
  ASSERT_TRUE(runsInParallel(4));
  const std::vector<pid_t> first = threadsOfWorkers(4);
  EXPECT_EQ(first[0], gettid());
  for (int round = 0; round < 10; ++round) {
    if (round % 2 == 0) letPoolRest();
    EXPECT_EQ(threadsOfWorkers(4), first);
  }
}

TEST(ThreadPool, LosesNoWorkWhileEitherSideFallsAsleep) {
  for (auto pause = 0us; pause < 400us; pause += 2us) {
    std::this_thread::sleep_for(pause);
    std::array<int, 3> runs{};
    runWorkers(3, [&](size_t worker) {
      std::this_thread::sleep_for(pause * worker);
      ++runs[worker];
    });
    ASSERT_THAT(runs, Each(1));
  }
}

TEST(ThreadPool, ServesConcurrentCallers) {
  std::vector<std::jthread> callers(4);
  for (std::jthread& caller : callers) {
    caller = std::jthread([] {
      for (int i = 0; i < 1000; ++i) ASSERT_TRUE(runsEachWorkerOnce(1 + i % 8));
    });
  }
}

TEST(ThreadPool, ServesCallsFromItsOwnWork) {
  for (int i = 0; i < 100; ++i) {
    runWorkers(3, [](size_t) { runWorkers(2, [](size_t) { EXPECT_TRUE(runsEachWorkerOnce(6)); }); });
  }
}

TEST(ThreadPool, ACallerDoesNotWaitForAnothersWork) {
  const int count = poolOf(0).count + 1;
  std::atomic<int> started = 0;
  std::latch mayEnd(1);
  letPoolRest();
  const std::jthread other([&] {
    runWorkers(count, [&](size_t) {
      ++started;
      mayEnd.wait();
    });
  });
  EXPECT_TRUE(waitUntil([&] { return started == count; }));
  EXPECT_TRUE(runsEachWorkerOnce(count));
  mayEnd.count_down();
}

TEST(ThreadPool, AddsNoThreadWhereCallersFillTheCores) {
  const int cores = std::max(poolOf(0).count, 2);
  std::atomic<int> waiting = 0;
  std::atomic<int> finished = 0;
  std::latch mayEnd(1);
  std::vector<std::jthread> others(cores - 1);
  for (std::jthread& other : others) {
    other = std::jthread([&] {
      runWorkers(2, [&](size_t worker) {
        if (worker != 0) return;
        ++waiting;
        mayEnd.wait();
      });
    });
  }
  EXPECT_TRUE(waitUntil([&] { return waiting == cores - 1; }));
  const pid_t caller = gettid();
  runWorkers(cores, [&](size_t) {
    letPoolRest();
    EXPECT_EQ(gettid(), caller);
    ++finished;
  });
  EXPECT_EQ(finished, cores);
  mayEnd.count_down();
}

TEST(ThreadPool, IdleThreadsSleep) {
  letPoolRest();
  const pid_t helper = threadsOfWorkers(2)[1];
  const auto status = [&] {
    std::ifstream file("/proc/self/task/" + std::to_string(helper) + "/status");
    std::string lines;
    for (std::string line; std::getline(file, line);) {
      if (line.starts_with("State") || line.find("ctxt_switches") != std::string::npos) lines += line;
    }
    return lines;
  };
  EXPECT_TRUE(waitUntil([&] {
    const std::string before = status();
    std::this_thread::sleep_for(20ms);
    return before.find("sleeping") != std::string::npos && status() == before;
  }));
}

TEST(ThreadPool, WorksInParallelAfterAForkBesideABusyCaller) {
  if (kHasThreadSanitizer) GTEST_SKIP() << "ThreadSanitizer mistakes a child's threads for its parent's";
  ASSERT_TRUE(runsEachWorkerOnce(3));
  const std::jthread other([](const std::stop_token& stop) {
    while (!stop.stop_requested()) runWorkers(3, [](size_t) { std::this_thread::sleep_for(100us); });
  });
  for (int i = 0; i < 10; ++i) {
    const pid_t child = fork();
    if (child == 0) _exit(runsInParallel(3) ? 0 : 1);
    int status = -1;
    waitpid(child, &status, 0);
    ASSERT_EQ(status, 0);
  }
}

TEST(ThreadPool, ItsDefaultSizeFollowsTheAffinity) {
  std::jthread([] {
    cpu_set_t one{};
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof one, &one), 0);
    EXPECT_EQ(poolOf(0).count, 1);
    EXPECT_EQ(poolOf(3).count, 3);
  }).join();
}

/// The quota of a process that sees these mounts, cgroups and files.
int32_t quotaWith(const std::string& mounts, const std::string& cgroups, std::map<std::string, std::string> files) {
  const TemporaryFolder root;
  files["proc/self/mountinfo"] = "21 1 8:1 / / rw - ext4 /dev/sda1 rw\n" + mounts;
  files["proc/self/cgroup"] = cgroups;
  for (const auto& [name, text] : files) {
    std::filesystem::create_directories((root.path / name).parent_path());
    std::ofstream(root.path / name) << text << "\n";
  }
  return cpu::coresOfQuota(root.path);
}

constexpr const char* kUnifiedMount = "30 21 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate";

TEST(CpuQuota, IsRoundedUpToWholeCores) {
  for (const auto& [text, cores] : std::map<std::string, int>{{"1000 100000", 1}, {"100000 50000", 2}, {"21 10", 3}}) {
    EXPECT_EQ(quotaWith(kUnifiedMount, "0::/", {{"cg/cpu.max", text}}), cores) << text;
  }
}

TEST(CpuQuota, IsTheLeastOfACgroupAndItsAncestors) {
  EXPECT_EQ(quotaWith(kUnifiedMount, "0::/pod/a:b/job",
                      {{"cg/pod/cpu.max", "300000 100000"},
                       {"cg/pod/a:b/cpu.max", "max 100000"},
                       {"cg/pod/a:b/job/cpu.max", "800000 100000"},
                       {"cg/pod/other/cpu.max", "100000 100000"}}),
            3);
}

TEST(CpuQuota, OfVersion1IsThatOfTheCpuController) {
  const std::string mounts =
      "31 21 0:27 / /set rw - cgroup cgroup rw,cpuset\n32 21 0:28 / /cpu rw - cgroup cgroup rw,cpuacct,cpu\n";
  EXPECT_EQ(quotaWith(mounts + kUnifiedMount, "3:cpuset:/a\n2:cpuacct,cpu:/b/c\n0::/",
                      {{"cpu/a/cpu.cfs_quota_us", "100000"},
                       {"cpu/a/cpu.cfs_period_us", "100000"},
                       {"cpu/b/cpu.cfs_quota_us", "250000"},
                       {"cpu/b/cpu.cfs_period_us", "50000"},
                       {"cpu/b/c/cpu.cfs_quota_us", "-1"},
                       {"cpu/b/c/cpu.cfs_period_us", "100000"}}),
            5);
}

TEST(CpuQuota, IsFoundWhereAContainerMountsItsOwnCgroup) {
  const std::string mount = "30 21 0:26 /docker/1 /my\\040cg ro - cgroup2 cgroup2 rw";
  const std::map<std::string, std::string> files{{"my cg/cpu.max", "4 1"}, {"my cg/job/cpu.max", "2 1"}};
  EXPECT_EQ(quotaWith(mount, "0::/docker/1", files), 4);
  EXPECT_EQ(quotaWith(mount, "0::/docker/1/job", files), 2);
  EXPECT_EQ(quotaWith(mount, "0::/docker/12", files), INT32_MAX);
}

TEST(CpuQuota, ThatCannotBeReadLimitsNothing) {
  for (const char* text : {"max 100000", "", "5", "5 0", "-1 100000", "99999999999999999999 1"}) {
    EXPECT_EQ(quotaWith(kUnifiedMount, "0::/", {{"cg/cpu.max", text}}), INT32_MAX) << text;
  }
  EXPECT_EQ(quotaWith(kUnifiedMount, "0::/../outside", {{"cg/cpu.max", "1 1"}}), INT32_MAX);
  EXPECT_EQ(quotaWith("", "0::/", {}), INT32_MAX);
  EXPECT_EQ(cpu::coresOfQuota(TemporaryFolder().path), INT32_MAX);
}

template <class Task>
void forEachIndex(const FerruleThreads& threads, int64_t count, Task task) {
  const auto call = [](void* user, int64_t index, int32_t worker) { (*static_cast<Task*>(user))(index, worker); };
  detail::parallelFor(threads, threads.count, count, call, &task);
}

TEST(ParallelFor, RunsEachIndexOnceAndNoWorkerTwiceAtATime) {
  for (const int workers : {1, 2, 5}) {
    for (const int count : {0, 1, 2, 3, 7, 1000}) {
      std::vector<int> runs(count);
      std::vector<int> tasksOfWorker(workers);
      forEachIndex(poolOf(workers), count, [&](int64_t index, int32_t worker) {
        ++runs.at(index);
        ++tasksOfWorker.at(worker);
      });
      EXPECT_THAT(runs, Each(1));
      EXPECT_EQ(std::reduce(tasksOfWorker.begin(), tasksOfWorker.end()), count);
    }
  }
}

/// The order of the indices where `first` of the workers has its turn before any other.
std::vector<int64_t> indicesOfWorker(int32_t first, int32_t workers, int64_t count) {
  const FerruleThreads inTurns{&first, workers, [](void* pool, int32_t all, void (*work)(void*, size_t), void* user) {
                                 for (int32_t i = 0; i < all; ++i) work(user, (*static_cast<int32_t*>(pool) + i) % all);
                               }};
  std::vector<int64_t> indices;
  forEachIndex(inTurns, count, [&](int64_t index, int32_t worker) {
    EXPECT_EQ(worker, first);
    indices.push_back(index);
  });
  return indices;
}

TEST(ParallelFor, AWorkerStartsOnItsOwnRangeAndThenTakesTheOthers) {
  EXPECT_THAT(indicesOfWorker(0, 3, 7), ElementsAre(0, 1, 2, 3, 4, 5, 6));
  EXPECT_THAT(indicesOfWorker(1, 3, 7), ElementsAre(3, 4, 5, 6, 0, 1, 2));
  EXPECT_THAT(indicesOfWorker(2, 3, 7), ElementsAre(5, 6, 0, 1, 2, 3, 4));
}

TEST(ParallelFor, ServesAThousandWorkers) {
  const std::vector<int64_t> indices = indicesOfWorker(999, 1000, 2500);
  EXPECT_EQ(indices.size(), 2500U);
  EXPECT_EQ(std::set(indices.begin(), indices.end()).size(), 2500U);
}

TEST(ParallelFor, ASlowTaskHoldsUpNoOther) {
  std::atomic<int> done = 0;
  letPoolRest();
  forEachIndex(poolOf(2), 10, [&](int64_t index, int32_t /*worker*/) {
    if (index == 0) {
      EXPECT_TRUE(waitUntil([&] { return done == 9; }));
    }
    ++done;
  });
}

TEST(ParallelFor, AllocatesNothing) {
  const FerruleThreads threads = poolOf(3);
  letPoolRest();
  ASSERT_TRUE(runsInParallel(3));
  const size_t before = allocationCount();
  forEachIndex(threads, 100, [](int64_t, int32_t) {});
  EXPECT_EQ(allocationCount(), before);
}

}  // namespace
}  // namespace ferrule::test
