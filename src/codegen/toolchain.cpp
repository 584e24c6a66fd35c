#include "codegen/toolchain.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>
#include <ferrule/interrupt.hpp>

#include <array>
#include <cerrno>
#include <cstdlib>
#include <deque>
#include <mutex>
#include <system_error>

#include "codegen/cpu_module.hpp"
#include "core/fail.hpp"
#include "core/files.hpp"
#include "core/processor.hpp"
#include "core/words.hpp"

namespace ferrule::detail {
namespace {

namespace fs = std::filesystem;

std::string causeOf(int code) {
  return std::generic_category().message(code);
}

}  // namespace

void writeFiles(const fs::path& folder, const SourceFiles& files) {
  std::deque<Draft> drafts;
  for (const auto& [name, text] : files) {
    makeFolders((folder / name).parent_path());
    drafts.emplace_back(folder / name, std::initializer_list{bytesOf(text)});
  }
  for (Draft& draft : drafts) draft.commit();
}

TemporaryFolder::TemporaryFolder() {
  std::string name = fs::temp_directory_path() / "ferrule-XXXXXX";
  if (mkdtemp(name.data()) == nullptr) fail(ErrorCode::kIo, "cannot make the folder {}: {}", name, causeOf(errno));
  path_ = name;
}

TemporaryFolder::~TemporaryFolder() {
  std::error_code ignored;
  fs::remove_all(path_, ignored);
}

std::string runProgram(const std::vector<std::string>& command) {
  std::vector<char*> arguments;
  arguments.reserve(command.size() + 1);
  for (const std::string& word : command) arguments.push_back(const_cast<char*>(word.c_str()));
  arguments.push_back(nullptr);

  std::array<int, 2> ends{};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) fail(ErrorCode::kIo, "cannot make a pipe: {}", causeOf(errno));
  posix_spawn_file_actions_t actions{};
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
  for (const int output : {STDOUT_FILENO, STDERR_FILENO}) posix_spawn_file_actions_adddup2(&actions, ends[1], output);
  pid_t child = 0;
  const int failure = posix_spawnp(&child, arguments[0], &actions, nullptr, arguments.data(), environ);
  posix_spawn_file_actions_destroy(&actions);
  close(ends[1]);

  std::string printed;
  std::array<char, 4096> buffer{};
  for (ssize_t got = 0; (got = read(ends[0], buffer.data(), buffer.size())) > 0 || (got < 0 && errno == EINTR);) {
    printed.append(buffer.data(), std::max<ssize_t>(got, 0));
  }
  close(ends[0]);
  if (failure != 0) fail(ErrorCode::kNotFound, "cannot run {}: {}", command[0], causeOf(failure));
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) continue;
  Interrupter::check();  // Ctrl-C reaches the child too, whose failure it then is not.
  if (status != 0) fail(ErrorCode::kCompilation, "{} failed:\n{}", command[0], printed);
  return printed;
}

Toolchain::Toolchain(const ProcessorTarget& target) {
  const std::string prefix = target.toolPrefix();
  if (const char* own = std::getenv("CXX"); own != nullptr && prefix.empty()) command_ = wordsOf(own);
  if (command_.empty()) command_ = {prefix.empty() ? "c++" : prefix + "g++"};
  command_.insert(command_.end(), target.flags().begin(), target.flags().end());

  const std::string macros = run({"-dM", "-E", "-x", "c++", "/dev/null"});
  isClang_ = macros.find("#define __clang__ ") != std::string::npos;
  for (const ProcessorFeature& feature : knownFeatures()) {
    if (macros.find("#define " + std::string(feature.macro) + " ") != std::string::npos)
      features_.emplace_back(feature.name);
  }
}

std::string Toolchain::run(const std::vector<std::string>& arguments) const {
  std::vector<std::string> command = command_;
  command.insert(command.end(), arguments.begin(), arguments.end());
  return runProgram(command);
}

std::string Toolchain::compileKernels(const transport::KernelCode& code) const try {
  // An operator in Python is compiled when it is defined, and again for each engine.
  static std::mutex mutex;
  static auto& compiled = *new std::map<std::pair<std::vector<std::string>, std::string>, std::string>;
  const std::scoped_lock lock(mutex);
  std::string& binary = compiled[{command_, code.source}];
  if (!binary.empty()) return binary;

  const TemporaryFolder folder;
  SourceFiles files = cpuKernelHeaders();
  files["kernels.cpp"] = cpuSourceOf(code, findKernels(code.source), transport::kCpuRegistrySymbol);
  writeFiles(folder.path(), files);
  std::vector<std::string> arguments = cpuKernelFlags();
  arguments.insert(arguments.end(), {"-O3", "-shared", "-fPIC", "-s", "-static-libgcc", "-Wl,--as-needed",
                                     folder.path() / "kernels.cpp", "-o", folder.path() / "kernels.so"});
  run(arguments);
  return binary = textOf(InputFile(folder.path() / "kernels.so").readAll().view());
} catch (...) {
  rethrowWith(ErrorCode::kCompilation, code.name + " does not compile for the CPU");
}

}  // namespace ferrule::detail
