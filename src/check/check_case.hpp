/// The inputs on which an operator is checked.
#pragma once

#include <ferrule/fields.hpp>
#include <ferrule/registry.hpp>
#include <ferrule/tensor.hpp>

#include <filesystem>
#include <map>
#include <optional>
#include <random>
#include <string>
#include <vector>

namespace ferrule::detail {

struct CheckCase {
  /// "x: float32 [3, 5], with scale=2".
  std::string describe() const;

  Fields fields;
  std::vector<Tensor> inputs;    ///< Dense, on the host; absent where an optional one is skipped.
  std::vector<Tensor> expected;  ///< The author's, for some of the outputs.
  std::optional<double> tolerance;
  bool isAuthors = false;
};

/// Uniform in [least, most]; an integer type gets whole numbers.
Tensor randomTensor(DataType type, const Shape& shape, double least, double most, std::mt19937& random);

/// Seeded cases that the operator's requirements accept: small, odd, long and empty shapes, each input type, with and
/// without the optional inputs, and with each numeric field changed.
std::vector<CheckCase> generateCases(const CreatorHandle& creator);

/// By the creator that each names.
std::map<const Creator*, std::vector<CheckCase>> readCases(const std::filesystem::path& path,
                                                           const std::vector<CreatorHandle>& creators);

}  // namespace ferrule::detail
