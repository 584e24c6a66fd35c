#pragma once

#include <ferrule/device.hpp>

#include <memory>
#include <vector>

#include "binding/bound_operator.hpp"
#include "binding/schedule.hpp"

namespace ferrule::detail {

class BoundDelegate;

/// A graph that is ready to run on one device and the host. Immutable; its runners hold all that changes.
struct FERRULE_API Program {
  /// Exactly one of the two.
  struct Work {
    std::shared_ptr<const BoundOperator> op;
    std::shared_ptr<const BoundDelegate> delegate;
  };

  /// Schedules `steps` and puts the constants on the device. `stepWork` has an entry for each step.
  Program(Dataflow steps, std::vector<Work> stepWork, transport::Device& target, int threadCount);

  /// One operator, whose present inputs that are not among `constants` are the program's.
  static std::unique_ptr<Program> single(const std::shared_ptr<const BoundOperator>& op,
                                         const std::vector<Tensor>& constants, int threadCount);

  bool usesDevice() const { return !device->isHost(); }
  const format::Limits& limitsOf(const BoundOperator& op) const {
    return &op.device() == device.get() ? limits : kNoLimits;
  }

  std::shared_ptr<transport::Device> device;
  Dataflow flow;
  std::vector<Work> work;
  Schedule schedule;
  std::vector<std::pair<int32_t, Tensor>> constants;  ///< With their registers.
  FerruleThreads threads;
  format::Limits limits = kNoLimits;  ///< The target's, beside those of `device` itself.
  /// What the offsets of a region's tensors on the device must be multiples of, where its memory has no addresses.
  size_t sliceAlignment = 0;
};

}  // namespace ferrule::detail
