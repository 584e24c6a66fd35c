/// libFuzzer's entry points: `ferrule_fuzzer --target=NAME CORPUS [libFuzzer's flags]`.
#include <sys/mman.h>
#include <unistd.h>
#include <ferrule/error.hpp>
#include <ferrule/log.hpp>
#include <ferrule/tensor.hpp>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <new>
#include <string>

#include "targets.hpp"

namespace ferrule::fuzz {

void require(bool holds, const char* what) {
  if (holds) return;
  std::fprintf(stderr, "it does not hold that %s\n", what);
  std::abort();
}

std::filesystem::path fileWith(Bytes bytes) {
  static const int kFile = memfd_create("input", 0);
  require(ftruncate(kFile, 0) == 0 && pwrite(kFile, bytes.data(), bytes.size(), 0) == std::ssize(bytes),
          "the input is written");
  return "/proc/self/fd/" + std::to_string(kFile);
}

void readAll(const Tensor& tensor) {
  tensor.copyTo("cpu://");
}

}  // namespace ferrule::fuzz

namespace {
void (*chosenTarget)(ferrule::fuzz::Bytes) = nullptr;
}

// NOLINTBEGIN(readability-identifier-naming)
extern "C" int LLVMFuzzerInitialize(const int* count, char*** arguments) {
  using namespace ferrule::fuzz;
  const std::map<std::string, void (*)(Bytes)> targets{{"--target=engine", engine},
                                                       {"--target=expressions", expressions},
                                                       {"--target=target_config", targetConfig},
                                                       {"--target=tensor_file", tensorFile},
                                                       {"--target=uri", uri}};
  require(*count > 1 && targets.contains((*arguments)[1]), "the first argument is --target=NAME");
  chosenTarget = targets.at((*arguments)[1]);
  ferrule::setLogger([](ferrule::LogLevel /*level*/, std::string_view /*message*/) {});
  return 0;
}

extern "C" size_t LLVMFuzzerMutate(std::byte* data, size_t size, size_t room);

extern "C" size_t LLVMFuzzerCustomMutator(std::byte* data, size_t size, size_t room, unsigned seed) {
  if (chosenTarget != ferrule::fuzz::engine || seed % 8 == 0) return LLVMFuzzerMutate(data, size, room);
  ferrule::fuzz::alterEngine({data, size}, seed);
  return size;
}

extern "C" int LLVMFuzzerTestOneInput(const std::byte* data, size_t size) try {
  chosenTarget({data, size});
  return 0;
} catch (const ferrule::Error&) {
  return 0;
} catch (const std::bad_alloc&) {
  return 0;
}
// NOLINTEND(readability-identifier-naming)
