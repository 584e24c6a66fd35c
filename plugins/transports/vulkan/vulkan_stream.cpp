#include "vulkan_stream.hpp"

#include <ferrule/transport.hpp>

#include <cstring>

namespace ferrule::vulkan {
namespace {

constexpr size_t kStagingBytes = size_t{8} << 20;

}  // namespace

Stream::Stream(Device& device)
    : transport::Stream(device), device_(device), submission_(transport::nativeSubmissionMutex(device.info().uri)) {
  VkDevice native = device.native();
  api().vkGetDeviceQueue(native, device.queueFamily(), 0, &queue_);

  const VkCommandPoolCreateInfo poolInfo{VK_STRUCTURE_TYPE_COMMAND_POOL_CREATE_INFO, nullptr,
                                         VK_COMMAND_POOL_CREATE_RESET_COMMAND_BUFFER_BIT, device.queueFamily()};
  VkCommandPool pool = nullptr;
  check(api().vkCreateCommandPool(native, &poolInfo, nullptr, &pool), "vkCreateCommandPool");
  pool_ = {pool, [native](VkCommandPool done) { api().vkDestroyCommandPool(native, done, nullptr); }};
  const VkCommandBufferAllocateInfo commandsInfo{VK_STRUCTURE_TYPE_COMMAND_BUFFER_ALLOCATE_INFO, nullptr, pool,
                                                 VK_COMMAND_BUFFER_LEVEL_PRIMARY, 1};
  check(api().vkAllocateCommandBuffers(native, &commandsInfo, &commands_), "vkAllocateCommandBuffers");

  const VkFenceCreateInfo fenceInfo{VK_STRUCTURE_TYPE_FENCE_CREATE_INFO};
  VkFence fence = nullptr;
  check(api().vkCreateFence(native, &fenceInfo, nullptr, &fence), "vkCreateFence");
  fence_ = {fence, [native](VkFence done) { api().vkDestroyFence(native, done, nullptr); }};
}

void Stream::copy(transport::Address to, transport::Address from, size_t bytes) {
  if (!to.onHost && !from.onHost) return copyBuffer(to.data, to.offset, from.data, from.offset, bytes);
  const auto staging = device_.allocateStaging(std::min(bytes, kStagingBytes));
  for (size_t done = 0; done < bytes; done += kStagingBytes) {
    const size_t piece = std::min(bytes - done, kStagingBytes);
    if (from.onHost) {
      std::memcpy(staging->host, static_cast<std::byte*>(from.data) + from.offset + done, piece);
      copyBuffer(to.data, to.offset + done, staging->handle, 0, piece);
    } else {
      copyBuffer(staging->handle, 0, from.data, from.offset + done, piece);
      std::memcpy(static_cast<std::byte*>(to.data) + to.offset + done, staging->host, piece);
    }
  }
}

void Stream::copyBuffer(void* to, size_t toOffset, void* from, size_t fromOffset, size_t bytes) {
  const auto barrier = [&](VkPipelineStageFlags after, VkPipelineStageFlags before) {
    const VkMemoryBarrier all{VK_STRUCTURE_TYPE_MEMORY_BARRIER, nullptr, VK_ACCESS_MEMORY_WRITE_BIT,
                              VK_ACCESS_MEMORY_READ_BIT | VK_ACCESS_MEMORY_WRITE_BIT};
    api().vkCmdPipelineBarrier(commands_, after, before, 0, 1, &all, 0, nullptr, 0, nullptr);
  };
  const VkCommandBufferBeginInfo begin{VK_STRUCTURE_TYPE_COMMAND_BUFFER_BEGIN_INFO, nullptr,
                                       VK_COMMAND_BUFFER_USAGE_ONE_TIME_SUBMIT_BIT};
  check(api().vkBeginCommandBuffer(commands_, &begin), "vkBeginCommandBuffer");
  barrier(VK_PIPELINE_STAGE_ALL_COMMANDS_BIT, VK_PIPELINE_STAGE_TRANSFER_BIT);
  const VkBufferCopy region{fromOffset, toOffset, bytes};
  api().vkCmdCopyBuffer(commands_, static_cast<VkBuffer>(from), static_cast<VkBuffer>(to), 1, &region);
  barrier(VK_PIPELINE_STAGE_TRANSFER_BIT, VK_PIPELINE_STAGE_ALL_COMMANDS_BIT | VK_PIPELINE_STAGE_HOST_BIT);
  check(api().vkEndCommandBuffer(commands_), "vkEndCommandBuffer");

  VkFence fence = fence_.get();
  const VkSubmitInfo submit{
      .sType = VK_STRUCTURE_TYPE_SUBMIT_INFO, .commandBufferCount = 1, .pCommandBuffers = &commands_};
  std::unique_lock lock(submission_);
  check(api().vkQueueSubmit(queue_, 1, &submit, fence), "vkQueueSubmit");
  lock.unlock();
  check(api().vkWaitForFences(device_.native(), 1, &fence, VK_TRUE, UINT64_MAX), "vkWaitForFences");
  check(api().vkResetFences(device_.native(), 1, &fence), "vkResetFences");
}

}  // namespace ferrule::vulkan
