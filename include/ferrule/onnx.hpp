/// Turns an exported detector into one that takes photographs and gives detections. Link `Ferrule::builder`.
/// Models are serialized ModelProtos. `addNms` converts one that is older than opset 13 to it.
#pragma once

#include <ferrule/export.hpp>
#include <ferrule/fields.hpp>
#include <ferrule/tensor.hpp>

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace ferrule::onnx {

using Model = std::vector<std::byte>;

/// Reads a model, with its external data.
FERRULE_API Model read(const std::filesystem::path& path);

/// Reads a serialized TensorProto: a `.pb` file.
FERRULE_API Tensor readTensor(const std::filesystem::path& path);

struct LetterboxOptions {
  /// The model's float [N, 3, height, width] input; may be empty if it has only one input.
  std::string input = {};
  /// The name of the uint8 input that takes its place.
  std::string image = "image";
  /// Letterbox's fields. `height` and `width` default to the input's.
  Fields fields = {};
};

FERRULE_API Model addLetterbox(std::span<const std::byte> model, const LetterboxOptions& options = {});

struct NmsOptions {
  std::string boxes = "boxes";    ///< The model's [N, boxes, 4] output.
  std::string scores = "scores";  ///< The model's [N, boxes, classes] output.
  float scoreThreshold = 0.25F;
  float iouThreshold = 0.45F;
  int64_t maxPerClass = 100;
  /// A class that is never reported.
  std::optional<int64_t> backgroundClass = {};
  /// Whether the boxes are (centre x, centre y, width, height), and not (x1, y1, x2, y2).
  bool centered = false;
  /// Whether the boxes are fractions of the model's input, and not its pixels.
  bool normalized = false;
  /// Whether the scores are [N, classes, boxes].
  bool classesFirst = false;
};

/// Replaces the two outputs with one row for each detection: `boxes` [K, 4] (x1, y1, x2, y2), `scores` [K], `classes`
/// [K] and `batch` [K]. After `addLetterbox`, the boxes are in the photograph's pixels.
FERRULE_API Model addNms(std::span<const std::byte> model, const NmsOptions& options = {});

}  // namespace ferrule::onnx
