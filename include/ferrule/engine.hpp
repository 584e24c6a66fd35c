/// Loading and running engines. Failures throw `Error`, and reach the registry's error recorder too.
#pragma once

#include <ferrule/error.hpp>
#include <ferrule/export.hpp>
#include <ferrule/registry.hpp>
#include <ferrule/tensor.hpp>

#include <cstddef>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace ferrule {

namespace detail {
struct LoadedEngine;
class Runner;
}  // namespace detail

/// The shapes that a dynamic input takes. The engine refuses others, and tactics are timed at the typical one.
struct ShapeRange {
  Shape least;
  Shape typical;
  Shape most;
};

/// An input or output of an engine.
struct TensorSpec {
  std::string name;
  DataType type = DataType::kNone;
  std::optional<Shape> shape;            ///< -1 for a dynamic dimension; absent where even the rank is dynamic.
  std::optional<ShapeRange> range = {};  ///< Of an input that the build was given shapes for.
  std::string message = {};  ///< The ONNX type of one that is no tensor of numbers, and travels as a uint8 vector.
};

/// Tensors by name, in order.
class FERRULE_API NamedTensors : public std::vector<std::pair<std::string, Tensor>> {
 public:
  using vector::vector;
  /// Throws for an unknown name.
  const Tensor& get(std::string_view name) const;
};

/// What building and loading have in common.
struct RuntimeOptions {
  std::vector<std::filesystem::path> plugins = {};
  /// CPU threads; 0 is as many as this process may use.
  int threads = 0;
  /// Another ONNX Runtime library than the packaged one.
  std::filesystem::path onnxruntime = {};
  /// The parent of the engine's own registry, by default the global one. It must outlive the engine.
  const PluginRegistry* registry = nullptr;
};

struct LoadOptions {
  RuntimeOptions runtime = {};
  /// A device's URI. By default, that of the first of the engine's targets that runs on this machine.
  std::string device = {};
  /// Whether to trust the libraries, kernels and formulas in the file. Without it the file is data.
  bool allowCode = false;
};

/// The buffers and the stream of one thread's runs. It keeps its engine alive.
class FERRULE_API Context {
 public:
  explicit Context(std::shared_ptr<const detail::LoadedEngine> engine);
  Context(Context&&) noexcept;
  Context& operator=(Context&&) noexcept;
  /// Waits for the work that is still enqueued.
  ~Context();

  /// Runs the engine and gives every output, in the model's order.
  ///
  /// An output named in `buffers` is written there. A buffer is dense and has the output's shape, except that a dynamic
  /// first dimension may be longer; the result then views its first rows. The other outputs are new, on the device if
  /// an input is, else on the host.
  ///
  /// With a `stream` (a CUstream or cl_command_queue), the call returns once the work is enqueued, unless a tensor or
  /// a size must reach or leave the host. Whatever else Ferrule does with those tensors then waits
  /// for that work; a plain view's memory must live until `synchronize`.
  NamedTensors run(const NamedTensors& inputs, const NamedTensors& buffers = {}, void* stream = nullptr);

  /// The same by position. `buffers` is empty or has an entry, which may be absent, for each output. At a shape that
  /// was seen before, with every buffer given, this allocates nothing.
  void run(std::span<const Tensor> inputs, std::span<const Tensor> buffers, std::span<Tensor> results,
           void* stream = nullptr);

  /// Waits for the enqueued runs, and throws a fault that one of their kernels reported.
  void synchronize();

  /// The bytes that this context holds for intermediate tensors and workspace.
  size_t memoryBytes() const;

  /// The bytes that its runs have copied between devices, layouts and buffers, outside the delegate.
  uint64_t bytesCopied() const;

 private:
  std::shared_ptr<const detail::LoadedEngine> engine_;
  std::unique_ptr<detail::Runner> runner_;
};

/// A model that is ready to run on one device. Immutable and thread-safe; copies share it.
class FERRULE_API Engine {
 public:
  explicit Engine(std::shared_ptr<const detail::LoadedEngine> engine) : engine_(std::move(engine)) {}

  const std::vector<TensorSpec>& inputs() const;
  const std::vector<TensorSpec>& outputs() const;
  /// The position of an input or output. Throws for an unknown name.
  size_t inputIndex(std::string_view name) const;
  size_t outputIndex(std::string_view name) const;
  /// The URI of the device that it runs on; empty if it was just built, and for other machines alone.
  const std::string& device() const;
  const PluginRegistry& registry() const;

  /// The engine's file. From then on the engine also holds the originals of the weights that it has rearranged.
  std::span<const std::byte> bytes() const;
  /// Lends the file to `read`, which must not ask for it again, and keeps no such originals afterwards.
  void readBytes(const std::function<void(std::span<const std::byte>)>& read) const;
  /// Replaces `path` atomically: a failure leaves an earlier file as it was.
  void save(const std::filesystem::path& path) const;

  /// Runs on an idle context and waits. The results are the caller's.
  NamedTensors run(const NamedTensors& inputs) const;
  void run(std::span<const Tensor> inputs, std::span<Tensor> results) const;

  Context context() const { return Context(engine_); }

 private:
  std::shared_ptr<const detail::LoadedEngine> engine_;
};

FERRULE_API Engine load(const std::filesystem::path& path, const LoadOptions& options = {});
/// Copies `bytes`.
FERRULE_API Engine load(std::span<const std::byte> bytes, const LoadOptions& options = {});

}  // namespace ferrule
