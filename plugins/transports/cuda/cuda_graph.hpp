/// Replays repeated work as CUDA graphs. The graphs are built node by node, and not by capturing a stream: the runner
/// still goes through every step, and what it asks for is compared with the graph. So nothing stale is ever replayed.
#pragma once

#include <ferrule/device.hpp>

#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "cuda_api.hpp"

namespace ferrule::cuda {

/// Launches and copies within the device, in order.
class Stretch {
 public:
  void addLaunch(CUfunction function, const transport::LaunchGeometry& geometry,
                 std::span<const transport::KernelArg> args);
  void addCopy(CUdeviceptr to, CUdeviceptr from, size_t bytes);
  void clear();
  size_t size() const { return commands_.size(); }

  /// Enqueues them one by one. The context must be current, here and in `Replay`.
  void enqueue(CUstream stream);

 private:
  friend class Replay;

  struct Command {
    CUfunction function;  ///< Null for a copy, whose values are its target, its source and its size.
    std::array<uint32_t, 3> grid;
    std::array<uint32_t, 3> block;
    uint32_t sharedMem;
    size_t firstValue;
    size_t valueCount;

    bool operator==(const Command&) const = default;
  };

  std::span<uint64_t> valuesOf(const Command& command) {
    return std::span(values_).subspan(command.firstValue, command.valueCount);
  }

  /// Lasts until the next call.
  CUDA_KERNEL_NODE_PARAMS launchOf(const Command& command);
  CUDA_MEMCPY3D copyOf(const Command& command);

  std::vector<Command> commands_;
  std::vector<uint64_t> values_;
  std::vector<void*> params_;
};

/// The graph of one stretch of a run.
class Replay {
 public:
  /// Launches `stretch` as a graph if its kernels and their geometry are the graph's or the latest run's; addresses and
  /// other arguments may differ. Otherwise, and where the driver refuses the graph, it launches them one by one.
  void submit(Stretch& stretch, CUcontext context, CUstream stream);

 private:
  bool build(Stretch& stretch, CUcontext context);
  bool update(Stretch& stretch, CUcontext context);

  Stretch latest_;  ///< Where that did not go through the graph.
  Stretch inGraph_;
  std::vector<CUgraphNode> nodes_;
  CUgraphExec executable_ = nullptr;
  std::shared_ptr<void> ownedGraph_;  ///< An update names a node of it.
  std::shared_ptr<void> ownedExecutable_;
  bool isRefused_ = false;
};

}  // namespace ferrule::cuda
