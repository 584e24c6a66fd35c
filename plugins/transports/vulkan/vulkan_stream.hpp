#pragma once

#include <ferrule/device.hpp>

#include <memory>
#include <mutex>

#include "vulkan_device.hpp"

namespace ferrule::vulkan {

/// Each copy is submitted with a fence of its own and waited for, so nothing is ever pending.
class Stream final : public transport::Stream {
 public:
  explicit Stream(Device& device);

  void copy(transport::Address to, transport::Address from, size_t bytes) override;
  void synchronize() override {}

 private:
  void copyBuffer(void* to, size_t toOffset, void* from, size_t fromOffset, size_t bytes);

  Device& device_;
  std::mutex& submission_;
  VkQueue queue_ = nullptr;
  std::shared_ptr<VkCommandPool_T> pool_;
  std::shared_ptr<VkFence_T> fence_;
  VkCommandBuffer commands_ = nullptr;
};

}  // namespace ferrule::vulkan
