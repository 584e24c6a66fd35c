#pragma once

#include <ferrule/abi.h>

#include <ferrule/device.hpp>
#include <ferrule/registry.hpp>

#include <atomic>
#include <memory>
#include <string>
#include <vector>

#include "core/fork.hpp"
#include "registry/resources.hpp"

namespace ferrule::detail {

/// A part of a model, loaded into its delegate. Thread-safe. An instance's threads and locks do not survive `fork`, so
/// a child never touches its parent's, and makes its own at its first run.
class BoundDelegate {
 public:
  /// Fills the guests, the device and a stream into `part`. `weights` owns the memory of the part's model and weights.
  BoundDelegate(CreatorHandle creator, FerrulePart part, std::vector<std::shared_ptr<const FerruleGuest>> guests,
                std::shared_ptr<void> weights, transport::Device& device);
  ~BoundDelegate();
  BoundDelegate(const BoundDelegate&) = delete;
  BoundDelegate& operator=(const BoundDelegate&) = delete;

  /// A guest's error reaches its delegate's caller as text. One that it keeps here, on the thread of the run, is thrown
  /// in place of that.
  static void keepGuestsFailure(std::exception_ptr failure);

  void run(const DLTensor* inputs, FerruleResult* outputs) const;

  /// Takes a result's memory over. The owner keeps the delegate's library mapped.
  std::shared_ptr<void> adopt(FerruleResult& result) const;

 private:
  struct KeptPart;

  void create() const;

  CreatorHandle creator_;
  HostServices host_;
  std::unique_ptr<transport::Stream> stream_;  ///< Null on the CPU.
  std::vector<std::shared_ptr<const FerruleGuest>> guests_;
  std::shared_ptr<void> weights_;
  std::unique_ptr<const KeptPart> part_;
  mutable ForkSafe<std::mutex> renewal_;
  mutable void* self_ = nullptr;
  mutable std::atomic<uint32_t> forks_ = 0;  ///< When `self_` was made.
};

}  // namespace ferrule::detail
