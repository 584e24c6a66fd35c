/// A target of an engine with every formula evaluated and every tensor at its place.
#pragma once

#include <ferrule/device.hpp>

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "codegen/cpu_module.hpp"
#include "format/engine_file.hpp"

namespace ferrule::detail {

struct StaticPlan {
  struct Place {
    enum class Area : uint8_t { kNowhere, kInput, kOutput, kWeights, kArena, kReport };
    Area area = Area::kNowhere;
    int64_t port = 0;  ///< Which input or output.
    int64_t offset = 0;
    bool operator==(const Place&) const = default;
  };

  struct Copy {
    Place to;
    Place from;
    int64_t bytes = 0;
  };

  struct Launch {
    int32_t module = 0;
    std::string kernel;
    transport::LaunchGeometry geometry;
    Place sharedMem;
    std::vector<std::variant<Place, int64_t, float>> args;
  };

  struct Step {
    std::string label;
    std::vector<Copy> copies;  ///< Before the launches.
    std::vector<Launch> launches;
    std::vector<std::string> faults;
  };

  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  std::vector<Step> steps;
  std::map<int32_t, KernelNames> kernels;  ///< Those that are launched, by their module.
  std::string weights;
  int64_t arenaBytes = 0;
};

/// Of the weights, the arena and everything in them.
inline constexpr int64_t kStaticAlignment = 16;

/// Throws an error that names each node that cannot be part of one, and why.
StaticPlan makeStaticPlan(const EngineFile& file, const format::TargetT& target);

}  // namespace ferrule::detail
