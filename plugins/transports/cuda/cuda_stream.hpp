#pragma once

#include <ferrule/device.hpp>

#include <memory>
#include <mutex>
#include <vector>

#include "cuda_api.hpp"
#include "cuda_graph.hpp"

namespace ferrule::cuda {

class Stream final : public transport::Stream {
 public:
  /// With null `callers`, makes a stream of its own.
  Stream(transport::Device& device, CUcontext context, CUstream callers);

  std::shared_ptr<transport::Event> record() override;
  void waitFor(transport::Event& event) override;
  void copy(transport::Address to, transport::Address from, size_t bytes) override;
  void launch(transport::Kernel& kernel, const transport::LaunchGeometry& geometry,
              std::span<const transport::KernelArg> args) override;
  FerruleStatus call(FerruleRun run, const void* instance, const FerruleCall& arguments) override;
  void beginBatch() override;
  void submitBatch() override { submit(); }
  void endBatch() override;
  bool isCapturing() const override;
  void synchronize() override;
  void* native() const override;

 private:
  class Event;

  void submit() const;
  void submitInContext() const;

  CUcontext context_;
  CUstream stream_;
  std::shared_ptr<void> owned_;
  std::shared_ptr<Event> event_;
  std::mutex& submission_;
  bool isInBatch_ = false;
  // Whoever asks for the native stream must find this work on it.
  mutable Stretch held_;
  mutable std::vector<Replay> replays_;  ///< One for each stretch of a batch.
  mutable size_t nextReplay_ = 0;
};

}  // namespace ferrule::cuda
