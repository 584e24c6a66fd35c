#pragma once

#include <ferrule/device.hpp>

#include <memory>
#include <mutex>

#include "opencl_api.hpp"

namespace ferrule::opencl {

class Stream final : public transport::Stream {
 public:
  Stream(transport::Device& device, Owned<cl_command_queue> queue);

  std::shared_ptr<transport::Event> record() override;
  void waitFor(transport::Event& event) override;
  void copy(transport::Address to, transport::Address from, size_t bytes) override;
  void launch(transport::Kernel& kernel, const transport::LaunchGeometry& geometry,
              std::span<const transport::KernelArg> args) override;
  void synchronize() override;
  void* native() const override { return queue_; }

 private:
  class QueueEnd;

  cl_command_queue queue_;
  std::shared_ptr<QueueEnd> end_;  ///< Owns the queue.
  std::mutex& submission_;
};

}  // namespace ferrule::opencl
