#include <fmt/ranges.h>
#include <ferrule/inspect.hpp>
#include <ferrule/onnx.hpp>
#include <ferrule/tensor_file.hpp>

#include <chrono>

#include "cli/commands.hpp"
#include "cli/report.hpp"
#include "core/fail.hpp"
#include "core/files.hpp"
#include "core/numbers.hpp"
#include "io/formats.hpp"

namespace ferrule::cli {
namespace {

namespace fs = std::filesystem;

constexpr size_t kShownValues = 8;
constexpr size_t kLongestName = 230;

/// A name comes from the model, so it must not choose the folder. The escapes keep different names apart, and so does
/// the output's position where a name is cut to fit a file system.
std::string fileNameOf(const std::string& name, size_t position) {
  std::string file;
  for (const unsigned char c : name) {
    const bool startsCharacter = (c & 0xC0) != 0x80;
    if (file.size() >= kLongestName + (startsCharacter ? 0 : 3)) return fmt::format("{}%~{}.npy", file, position);
    file += c == '/' || c == '%' || c < ' ' ? fmt::format("%{:02X}", c) : std::string(1, static_cast<char>(c));
  }
  return file + ".npy";
}

std::string firstValues(const Tensor& tensor) {
  std::string text;
  for (size_t i = 0; i < std::min(tensor.count(), kShownValues); ++i) {
    const void* element = static_cast<const std::byte*>(tensor.data()) + i * sizeOf(tensor.type());
    text += isFloat(tensor.type()) ? fmt::format(" {:.6g}", detail::readReal(element, tensor.type()))
                                   : fmt::format(" {}", detail::readInteger(element, tensor.type()));
  }
  return tensor.count() > kShownValues ? text + " ..." : text;
}

}  // namespace

Tensor readInput(const fs::path& path, const TensorSpec& spec) {
  if (detail::extensionOf(path) == ".pb") return onnx::readTensor(path);
  Tensor tensor = readTensor(path);
  const Shape& shape = tensor.shape();
  const bool isImage = !detail::isNpy(detail::InputFile(path));
  if (!isImage || !spec.shape || spec.shape->size() != 3) return tensor;
  return {tensor.data(), tensor.type(), {shape[1], shape[2], shape[3]}, kHost, tensor.owner()};
}

Engine openEngine(const RunCommand& command, const std::map<std::string, ShapeRange>& shapes) {
  if (isEngineFile(command.file) || detail::extensionOf(command.file) == ".fer")
    return load(command.file, command.options);
  const std::string& device = command.options.device;
  return ferrule::build(
      command.file,
      {.runtime = command.options.runtime, .targets = {device.empty() ? "host" : device}, .shapes = shapes});
}

void build(const BuildCommand& command, bool asJson) {
  if (std::error_code absent; fs::equivalent(command.model, command.output, absent)) {
    detail::fail(ErrorCode::kInvalidArgument, "the engine would overwrite its model, {}", command.model.string());
  }
  BuildOptions options = command.options;
  options.progress = printProgress;
  options.targets.assign(command.targets.begin(), command.targets.end());
  const Engine engine = ferrule::build(command.model, options);
  engine.save(command.output);
  if (asJson) {
    printJson({{"engine", command.output.string()}, {"bytes", engine.bytes().size()}, {"targets", command.targets}});
  } else {
    fmt::println("wrote {}: {} bytes, for {}", command.output.string(), engine.bytes().size(),
                 fmt::join(command.targets, ", "));
  }
}

void run(const RunCommand& command, bool asJson) {
  const Engine engine = openEngine(command);
  NamedTensors inputs;
  for (const auto& [name, path] : command.inputs)
    inputs.emplace_back(name, readInput(path, engine.inputs()[engine.inputIndex(name)]));

  const auto start = std::chrono::steady_clock::now();
  const NamedTensors outputs = engine.run(inputs);
  const std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - start;

  if (!command.output.empty()) detail::makeFolders(command.output);
  Json report{{"device", engine.device()}, {"milliseconds", took.count()}, {"outputs", Json::array()}};
  for (const auto& [name, tensor] : outputs) {
    const TensorSpec spec{name, tensor.type(), tensor.shape()};
    Json& entry = report["outputs"].emplace_back(toJson(spec));
    if (!command.output.empty()) {
      const fs::path file = command.output / fileNameOf(name, report["outputs"].size() - 1);
      writeNpy(file, tensor);
      entry["file"] = file.string();
    }
    if (!asJson) fmt::println("{}{}", describe(spec), firstValues(tensor));
  }
  asJson ? printJson(report) : fmt::println("the first run on {} took {:.3f} ms", engine.device(), took.count());
}

}  // namespace ferrule::cli
