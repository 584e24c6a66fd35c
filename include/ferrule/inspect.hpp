/// What an engine file holds. Reading it needs no plugin and no device, and runs none of its code.
#pragma once

#include <ferrule/engine.hpp>
#include <ferrule/export.hpp>
#include <ferrule/fields.hpp>

#include <cstdint>
#include <filesystem>
#include <map>
#include <string>
#include <vector>

namespace ferrule {

struct LaunchInfo {
  std::string kernel;
  std::vector<std::string> grid;
  std::vector<std::string> block;
  std::string sharedMem;
};

struct NodeInfo {
  std::string name;
  std::string op;
  std::string version;
  std::string library;
  std::string tactic;
  Fields fields;
  std::map<std::string, std::vector<std::string>> outputShapes;  ///< Formulas.
  std::string workspace;
  std::vector<LaunchInfo> launches;
};

struct StepInfo {
  std::string kind;                             ///< "operator", "delegate", "copy" or "share".
  std::string device;                           ///< Where it runs, or copies to.
  std::string name;                             ///< Of the node, the delegate or the copied tensor.
  std::vector<NodeInfo> nodes;                  ///< The operator, or those that run inside the delegate.
  std::map<std::string, int64_t> delegatedOps;  ///< How many nodes of each type the delegate runs.
};

/// A buffer of the memory plan, and the tensors that take turns in it. A device's last may be its arena, which holds
/// the tensors between operators; views make that smaller than it is given here.
struct BufferInfo {
  std::string device;
  int64_t typicalBytes = 0;  ///< 0 where the build did not know the shapes.
  std::vector<std::string> tensors;
};

struct KernelInfo {
  std::string name;
  std::vector<std::string> forms;  ///< Of "source", "ptx", and "cubin" or another "binary".
  std::string architecture;
  std::string oldestDriver;
  uint64_t binaryOffset = 0;  ///< In the file.
  uint64_t binaryBytes = 0;
};

struct TargetInfo {
  std::string name;
  std::string config;              ///< In JSON.
  std::vector<std::string> needs;  ///< Of the machine that runs it.
  std::string device;
  std::vector<StepInfo> steps;  ///< For inputs and outputs on the host.
  std::vector<BufferInfo> buffers;
  std::vector<KernelInfo> kernels;
};

struct EngineInfo {
  uint32_t formatVersion = 0;
  uint64_t fileBytes = 0;
  std::vector<TensorSpec> inputs;
  std::vector<TensorSpec> outputs;
  std::vector<std::string> embeddedLibraries;
  std::vector<TargetInfo> targets;
};

FERRULE_API EngineInfo inspect(const std::filesystem::path& path);

/// Whether the file starts as an engine does.
FERRULE_API bool isEngineFile(const std::filesystem::path& path);

}  // namespace ferrule
