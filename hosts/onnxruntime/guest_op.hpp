#pragma once

#include <ferrule/abi.h>
#include <onnxruntime_c_api.h>

namespace ferrule::ort {

/// One of Ferrule's nodes as a custom operator of ONNX Runtime, which runs it on the session's thread pool.
class GuestOp : public OrtCustomOp {
 public:
  /// `guest` must outlive the sessions that use this. `threads` is the size of their pool.
  GuestOp(const OrtApi& api, const FerruleGuest& guest, int32_t threads);

 private:
  struct Call;

  static const GuestOp& of(const void* op) { return *static_cast<const GuestOp*>(op); }
  void compute(OrtKernelContext& context) const;

  const OrtApi* api_;
  const FerruleGuest* guest_;
  int32_t threads_;
};

}  // namespace ferrule::ort
