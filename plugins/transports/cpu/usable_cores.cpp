#include "usable_cores.hpp"

#include <sched.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <exception>
#include <fstream>
#include <optional>
#include <sstream>

#include "thread_pool.hpp"

namespace ferrule::cpu {
namespace {

constexpr int32_t kNoQuota = INT32_MAX;

bool listsCpu(const std::string& names) {
  return ("," + names + ",").find(",cpu,") != std::string::npos;
}

/// The kernel writes a space, a tab, a newline or a backslash in a mount's path as a backslash and three octal digits.
std::string unescaped(std::string path) {
  for (size_t at = 0; (at = path.find('\\', at)) != std::string::npos && at + 3 < path.size(); ++at) {
    const int code = (path[at + 1] - '0') * 64 + (path[at + 2] - '0') * 8 + (path[at + 3] - '0');
    path.replace(at, 4, 1, static_cast<char>(code));
  }
  return path;
}

/// A mounted hierarchy of cgroups that may hold CPU quotas.
struct CgroupMount {
  bool isVersion2;
  std::string top;  ///< The cgroup that the folder shows, which in a container is often the container's own.
  std::string folder;
};

/// Reads "ID PARENT DEVICE TOP FOLDER ... - TYPE SOURCE OPTIONS".
std::optional<CgroupMount> parseMount(const std::string& line) {
  const size_t dash = line.find(" - cgroup");
  if (dash == std::string::npos) return std::nullopt;
  std::string skipped, top, folder, type, options;
  std::istringstream(line) >> skipped >> skipped >> skipped >> top >> folder;
  std::istringstream(line.substr(dash)) >> skipped >> type >> skipped >> options;
  if (type != "cgroup2" && !listsCpu(options)) return std::nullopt;
  return CgroupMount{type == "cgroup2", top == "/" ? "" : unescaped(top), unescaped(folder)};
}

/// The process's cgroup as a path below the mount's folder, from lines of "ID:CONTROLLERS:PATH".
std::optional<std::string> cgroupBelow(const CgroupMount& mount, const std::string& root) {
  std::ifstream file(root + "/proc/self/cgroup");
  for (std::string id, controllers, path;
       std::getline(file, id, ':') && std::getline(file, controllers, ':') && std::getline(file, path);) {
    const bool isOfMount = mount.isVersion2 ? controllers.empty() : listsCpu(controllers);
    if (!isOfMount) continue;
    if (!path.ends_with('/')) path += '/';
    const bool isBelow = path.starts_with(mount.top + '/') && path.find("/../") == std::string::npos;
    if (isBelow) return path.substr(mount.top.size());
  }
  return std::nullopt;
}

int32_t quotaIn(const std::string& folder, bool isVersion2) {
  int64_t quota = 0;  // Without one, the file says "max" or -1.
  int64_t period = 0;
  if (isVersion2) {
    std::ifstream(folder + "cpu.max") >> quota >> period;
  } else {
    std::ifstream(folder + "cpu.cfs_quota_us") >> quota;
    if (quota > 0) std::ifstream(folder + "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return kNoQuota;
  return static_cast<int32_t>(std::min<int64_t>((quota - 1) / period + 1, kNoQuota));
}

int32_t coresOfAffinity() {
  std::array<cpu_set_t, 8> cores{};  // One set holds 1,024 cores, and the call fails on a machine that has more.
  if (sched_getaffinity(0, sizeof cores, cores.data()) != 0) return 1;
  return CPU_COUNT_S(sizeof cores, cores.data());
}

}  // namespace

int32_t coresOfQuota(const std::string& root) {
  int32_t cores = kNoQuota;
  std::ifstream mounts(root + "/proc/self/mountinfo");
  for (std::string line; std::getline(mounts, line);) {
    const std::optional<CgroupMount> mount = parseMount(line);
    if (!mount) continue;
    const std::optional<std::string> cgroup = cgroupBelow(*mount, root);
    if (!cgroup) continue;
    for (size_t slash = 0; slash != std::string::npos; slash = cgroup->find('/', slash + 1)) {
      cores = std::min(cores, quotaIn(root + mount->folder + cgroup->substr(0, slash + 1), mount->isVersion2));
    }
  }
  return cores;
}

int32_t usableCores() noexcept {
  // A child of `fork` reads it again, since a server may have moved it to a cgroup of its own.
  static std::atomic<pid_t> reader = 0;
  static std::atomic<int32_t> quota = kNoQuota;
  const int32_t cores = std::min(coresOfAffinity(), kMostThreads);
  if (const pid_t self = getpid(); reader != self) {
    try {
      quota = coresOfQuota();
    } catch (const std::exception&) {
      return cores;
    }
    reader = self;
  }
  return std::min(cores, quota.load());
}

}  // namespace ferrule::cpu
