#include "cuda_graph.hpp"

#include <algorithm>

namespace ferrule::cuda {

void Stretch::addLaunch(CUfunction function, const transport::LaunchGeometry& geometry,
                        std::span<const transport::KernelArg> args) {
  const size_t first = values_.size();
  for (const transport::KernelArg& arg : args) values_.push_back(arg.bits);
  commands_.push_back({function, geometry.grid, geometry.block, geometry.sharedMem, first, args.size()});
}

void Stretch::addCopy(CUdeviceptr to, CUdeviceptr from, size_t bytes) {
  const size_t first = values_.size();
  values_.insert(values_.end(), {to, from, bytes});
  commands_.push_back({nullptr, {}, {}, 0, first, 3});
}

void Stretch::clear() {
  commands_.clear();
  values_.clear();
}

CUDA_KERNEL_NODE_PARAMS Stretch::launchOf(const Command& command) {
  params_.clear();
  for (uint64_t& value : valuesOf(command)) params_.push_back(&value);
  const auto& [function, grid, block, sharedMem, first, count] = command;
  return {function, grid[0], grid[1], grid[2], block[0], block[1], block[2], sharedMem, params_.data()};
}

CUDA_MEMCPY3D Stretch::copyOf(const Command& command) {
  const std::span values = valuesOf(command);
  return {.srcMemoryType = CU_MEMORYTYPE_DEVICE,
          .srcDevice = values[1],
          .srcPitch = values[2],
          .srcHeight = 1,
          .dstMemoryType = CU_MEMORYTYPE_DEVICE,
          .dstDevice = values[0],
          .dstPitch = values[2],
          .dstHeight = 1,
          .WidthInBytes = values[2],
          .Height = 1,
          .Depth = 1};
}

void Stretch::enqueue(CUstream stream) {
  for (const Command& command : commands_) {
    if (command.function == nullptr) {
      const std::span values = valuesOf(command);
      check(api().cuMemcpyDtoDAsync(values[0], values[1], values[2], stream), "cuMemcpyDtoDAsync");
      continue;
    }
    const auto& [function, grid, block, sharedMem, first, count] = command;
    check(api().cuLaunchKernel(function, grid[0], grid[1], grid[2], block[0], block[1], block[2], sharedMem, stream,
                               launchOf(command).kernelParams, nullptr),
          "cuLaunchKernel");
  }
}

void Replay::submit(Stretch& stretch, CUcontext context, CUstream stream) {
  const auto isAlike = [&](const Stretch& other) { return stretch.commands_ == other.commands_; };
  const bool isRepeat = !isRefused_ && (isAlike(inGraph_) || isAlike(latest_));
  if (isRepeat && (update(stretch, context) || build(stretch, context))) {
    latest_.clear();
    return check(api().cuGraphLaunch(executable_, stream), "cuGraphLaunch");
  }
  isRefused_ |= isRepeat;
  latest_ = stretch;
  stretch.enqueue(stream);
}

bool Replay::update(Stretch& stretch, CUcontext context) {
  const auto functionOf = &Stretch::Command::function;
  if (!std::ranges::equal(stretch.commands_, inGraph_.commands_, {}, functionOf, functionOf) ||
      stretch.values_.size() != inGraph_.values_.size())
    return false;
  for (size_t i = 0; i < stretch.size(); ++i) {
    const Stretch::Command& command = stretch.commands_[i];
    const std::span values = stretch.valuesOf(command);
    if (command == inGraph_.commands_[i] && std::ranges::equal(values, inGraph_.valuesOf(command))) continue;
    if (command.function != nullptr) {
      const CUDA_KERNEL_NODE_PARAMS launch = stretch.launchOf(command);
      if (api().cuGraphExecKernelNodeSetParams(executable_, nodes_[i], &launch) != CUDA_SUCCESS) return false;
    } else {
      const CUDA_MEMCPY3D copy = stretch.copyOf(command);
      if (api().cuGraphExecMemcpyNodeSetParams(executable_, nodes_[i], &copy, context) != CUDA_SUCCESS) return false;
    }
    inGraph_.commands_[i] = command;
    std::ranges::copy(values, inGraph_.valuesOf(command).begin());
  }
  return true;
}

bool Replay::build(Stretch& stretch, CUcontext context) {
  inGraph_.clear();
  ownedExecutable_ = nullptr;
  CUgraph graph = nullptr;
  if (api().cuGraphCreate(&graph, 0) != CUDA_SUCCESS) return false;
  ownedGraph_ = ownInContext(context, graph, api().cuGraphDestroy);
  nodes_.resize(stretch.size());
  for (size_t i = 0; i < stretch.size(); ++i) {
    const Stretch::Command& command = stretch.commands_[i];
    const CUgraphNode* earlier = i > 0 ? &nodes_[i - 1] : nullptr;
    const size_t earlierCount = i > 0 ? 1 : 0;
    if (command.function != nullptr) {
      const CUDA_KERNEL_NODE_PARAMS launch = stretch.launchOf(command);
      if (api().cuGraphAddKernelNode(&nodes_[i], graph, earlier, earlierCount, &launch) != CUDA_SUCCESS) return false;
    } else {
      const CUDA_MEMCPY3D copy = stretch.copyOf(command);
      if (api().cuGraphAddMemcpyNode(&nodes_[i], graph, earlier, earlierCount, &copy, context) != CUDA_SUCCESS)
        return false;
    }
  }
  if (api().cuGraphInstantiate(&executable_, graph, 0) != CUDA_SUCCESS) return false;
  ownedExecutable_ = ownInContext(context, executable_, api().cuGraphExecDestroy);
  inGraph_ = Stretch(stretch);
  return true;
}

}  // namespace ferrule::cuda
