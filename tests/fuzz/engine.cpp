/// An altered engine whose size and checksum were made right again is inspected, loaded as data, and run.
#include <xxhash.h>
#include <ferrule/engine.hpp>
#include <ferrule/inspect.hpp>

#include <algorithm>
#include <array>
#include <cstring>
#include <random>
#include <vector>

#include "targets.hpp"

namespace ferrule::fuzz {
namespace {

std::vector<std::byte> sealed(Bytes bytes) {
  std::vector<std::byte> file(bytes.begin(), bytes.end());
  if (file.size() < 64) return file;
  const uint64_t size = file.size();
  std::memcpy(&file[16], &size, sizeof size);
  const uint64_t checksum = XXH3_64bits_withSeed(file.data() + 64, size - 64, XXH3_64bits(file.data(), 56));
  std::memcpy(&file[56], &checksum, sizeof checksum);
  return file;
}

const PluginRegistry& registryWithZoo() {
  static const PluginRegistry* const kRegistry = [] {
    auto* made = new PluginRegistry;
    made->loadLibraryOrThrow(std::filesystem::read_symlink("/proc/self/exe").parent_path() / "../lib/tests/libzoo.so");
    return made;
  }();
  return *kRegistry;
}

/// Its bytes are all `fill`: 0, a small float, or a NaN and an index of -1.
Tensor inputFor(const TensorSpec& spec, int64_t extent, int fill) {
  Shape shape = spec.shape.value_or(Shape{-1});
  for (size_t axis = 0; axis < shape.size(); ++axis) shape[axis] = shape[axis] < 0 ? extent : shape[axis];
  Tensor tensor = Tensor::empty(spec.type, shape);
  std::memset(tensor.data(), spec.type == DataType::kBool ? 1 : fill, tensor.byteSize());
  return tensor;
}

template <class Body>
void mayRefuse(const Body& body) try {
  body();
} catch (const Error&) {
  return;
}

}  // namespace

void alterEngine(std::span<std::byte> file, uint32_t seed) {
  constexpr size_t kWindow = 16;
  if (file.size() < kWindow) return;
  std::minstd_rand random(seed);
  const auto pick = [&] { return file.subspan(random() % (file.size() - kWindow + 1) / 4 * 4, kWindow); };
  auto window = pick();
  for (int i = 0; i < 50 && std::ranges::count(window, std::byte()) == 0; ++i) window = pick();
  uint32_t word = 0;
  std::memcpy(&word, window.data(), sizeof word);
  const auto draw = static_cast<uint32_t>(random());
  const std::array choices{word + 1,
                           word - 1,
                           word + draw % 64 * 4,
                           word ^ (1U << draw % 32),
                           draw % 20,
                           ~0U,
                           1U << 31U,
                           word ^ (draw % 64 << 16),
                           word * 256};
  std::memcpy(window.data(), &choices[random() % choices.size()], sizeof word);
}

void engine(Bytes bytes) {
  const std::vector<std::byte> file = sealed(bytes);
  mayRefuse([&] { inspect(fileWith(file)); });
  const Engine loaded = load(file, {{.threads = 1, .registry = &registryWithZoo()}});
  Context context = loaded.context();
  for (const auto& [extent, fill] : {std::pair(2, 0), std::pair(3, 0x3F), std::pair(1, 0xFF)}) {
    mayRefuse([&] {
      std::vector<Tensor> inputs;
      inputs.reserve(loaded.inputs().size());
      for (const TensorSpec& spec : loaded.inputs()) inputs.push_back(inputFor(spec, extent, fill));
      std::vector<Tensor> results(loaded.outputs().size());
      context.run(inputs, {}, results);
      std::ranges::for_each(results, readAll);
      const std::vector<Tensor> buffers = results;
      context.run(inputs, buffers, results);
    });
  }
}

}  // namespace ferrule::fuzz
