/// Building engines from ONNX models. Link `Ferrule::builder`. Failures throw `Error`.
#pragma once

#include <ferrule/engine.hpp>
#include <ferrule/export.hpp>
#include <ferrule/target.hpp>
#include <ferrule/tensor.hpp>

#include <cstddef>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace ferrule {

struct BuildOptions {
  RuntimeOptions runtime = {};
  /// They need not be present. The engine that is returned runs on the first that is.
  std::vector<Target> targets = {"host"};
  std::map<std::string, ShapeRange> shapes = {};
  /// Whether a node that no operator takes on a target may go to the delegate or the CPU. If not, it is an error.
  bool fallback = true;
  /// Whether to put the plugin libraries that the engine uses into its file.
  bool embedPlugins = false;
  /// Is told, every two seconds and on a thread of its own, what the build is doing.
  std::function<void(std::string_view)> progress = {};
  /// If not, the model is built as it is written, with nothing folded, merged, replaced or laid out anew, and the
  /// delegate's own optimizations are off too. That is for finding a fault.
  bool optimize = true;
};

/// A `BuildOptions::progress` that writes lines to standard error.
FERRULE_API void printProgress(std::string_view activity);

FERRULE_API Engine build(const std::filesystem::path& model, const BuildOptions& options = {});

/// From a serialized ModelProto, which can have no external data.
FERRULE_API Engine build(std::span<const std::byte> model, const BuildOptions& options = {});

}  // namespace ferrule
