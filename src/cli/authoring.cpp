#include <fmt/ranges.h>
#include <unistd.h>
#include <ferrule/authoring.hpp>

#include <algorithm>
#include <array>
#include <csignal>

#include "cli/commands.hpp"
#include "cli/report.hpp"
#include "core/fail.hpp"

namespace ferrule::cli {
namespace {

std::array<char, 1024> crashMessage;
size_t crashMessageSize = 0;

/// A kernel that goes far out of bounds takes the process with it. Its author should still learn which one it was.
void reportCrashes() {
  static std::array<char, 1 << 16> stack;
  const stack_t alternate{.ss_sp = stack.data(), .ss_flags = 0, .ss_size = stack.size()};
  sigaltstack(&alternate, nullptr);
  struct sigaction action{};
  action.sa_flags = SA_ONSTACK;
  action.sa_handler = [](int /*signal*/) {
    std::ignore = write(STDERR_FILENO, crashMessage.data(), crashMessageSize);
    _exit(1);
  };
  for (const int signal : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGABRT}) sigaction(signal, &action, nullptr);
}

}  // namespace

void newPlugin(const std::filesystem::path& folder, bool asJson) {
  const std::string op = ferrule::newPlugin(folder);
  if (asJson) return printJson({{"folder", folder.string()}, {"operator", op}});
  fmt::println("wrote {}, with the operator {}; its README says how to compile and run it", folder.string(), op);
}

void compile(const std::filesystem::path& folder, const std::filesystem::path& library,
             const std::vector<std::string>& flags, bool asJson) {
  const std::string warnings = compilePlugin(folder, library, flags);
  if (asJson) return printJson({{"library", library.string()}, {"warnings", warnings}});
  fmt::print(stderr, "{}", warnings);
  fmt::println("wrote {}", library.string());
}

void check(const std::filesystem::path& library, CheckOptions options, bool asJson) {
  options.onRun = [](const std::string& run) {
    crashMessageSize =
        fmt::format_to_n(crashMessage.data(), crashMessage.size(), "ferrule: it crashed in {}\n", run).out -
        crashMessage.data();
    reportCrashes();  // A driver may have put in handlers of its own.
  };
  const std::vector<OperatorCheck> reports = checkPlugin(library, options);
  Json all = Json::array();
  for (const auto& [name, version, cases, runs, problems, untried] : reports) {
    all.push_back({{"operator", name},
                   {"version", version},
                   {"cases", cases},
                   {"runs", runs},
                   {"problems", problems},
                   {"untried", untried}});
    if (asJson) continue;
    fmt::println("{} version {}: {}", name, version,
                 problems.empty() ? fmt::format("ok, in {} cases {}", cases, fmt::join(runs, ", ")) : "FAILED");
    for (const std::string& problem : problems) fmt::println("  {}", problem);
    for (const std::string& each : untried) fmt::println("  not tried: {}", each);
  }
  if (asJson) printJson(all);
  const auto failed =
      std::ranges::count_if(reports, [](const OperatorCheck& report) { return !report.problems.empty(); });
  std::fflush(stdout);
  if (failed > 0) detail::fail(ErrorCode::kPlugin, "{} of {} operators failed", failed, reports.size());
}

}  // namespace ferrule::cli
