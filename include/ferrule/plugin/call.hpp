/// What a native tactic is handed when it runs.
#pragma once

#include <ferrule/abi.h>

#include <ferrule/data_type.hpp>
#include <ferrule/status.hpp>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <exception>

namespace ferrule::plugin {

/// A borrowed tensor. False where an optional input is absent.
class TensorView {
 public:
  explicit TensorView(const DLTensor& tensor) : tensor_(&tensor) {}

  explicit operator bool() const { return tensor_->ndim >= 0; }
  DataType type() const { return fromDLPack(tensor_->dtype); }
  int rank() const { return tensor_->ndim; }
  /// A negative axis counts from the end.
  int64_t dim(int axis) const { return tensor_->shape[axis < 0 ? axis + rank() : axis]; }
  /// In elements.
  int64_t stride(int axis) const { return tensor_->strides[axis < 0 ? axis + rank() : axis]; }

  int64_t count() const {
    int64_t count = 1;
    for (int axis = 0; axis < rank(); ++axis) count *= dim(axis);
    return count;
  }

  /// A pointer on the CPU and on CUDA; a cl_mem on OpenCL.
  template <class T = void>
  T* data() const {
    return static_cast<T*>(tensor_->data);
  }

 private:
  const DLTensor* tensor_;
};

/// One of a device's mutexes, for `std::lock_guard`.
class DeviceMutex {
 public:
  DeviceMutex(const FerruleCall& call, int32_t which) : call_(&call), which_(which) {}
  void lock() const { call_->lock(call_, which_); }
  void unlock() const { call_->unlock(call_, which_); }

 private:
  const FerruleCall* call_;
  int32_t which_;
};

class Call {
 public:
  explicit Call(const FerruleCall& call) : call_(&call) {}

  TensorView input(size_t index) const { return TensorView(call_->inputs[index]); }
  TensorView output(size_t index) const { return TensorView(call_->outputs[index]); }
  /// One of the tactic's `values`, at this shape.
  int64_t value(size_t index) const { return call_->values[index]; }
  int workers() const { return call_->workers; }
  void* stream() const { return call_->stream; }
  DeviceMutex contextMutex() const { return {*call_, FERRULE_LOCK_CONTEXT}; }
  DeviceMutex submissionMutex() const { return {*call_, FERRULE_LOCK_SUBMISSION}; }
  void launch(size_t index) const { throwStatus(call_->launch(call_, index)); }
  const FerruleCall& abi() const { return *call_; }

  template <class T = std::byte>
  T* workspace() const {
    return static_cast<T*>(call_->workspace);
  }

  /// Reports a data-dependent size. On the CPU alone: elsewhere the report is the device's memory.
  void setSize(size_t index, int64_t size) const { report()[FERRULE_REPORT_SIZES + index] = size; }

  /// Reports a declared fault, on the CPU alone and outside `parallelFor`.
  void fault(int32_t code, int64_t detail = 0) const {
    report()[FERRULE_REPORT_FAULT] = code;
    report()[FERRULE_REPORT_DETAIL] = detail;
  }

  /// Calls `task(index, worker)` for each index below `count`, and rethrows the first exception of any.
  template <class Task>
  void parallelFor(int64_t count, const Task& task) const {
    struct Shared {
      const Task& task;
      std::atomic<bool> failed;
      std::exception_ptr error;
    } shared{task, false, nullptr};
    const FerruleTask each = [](void* user, int64_t index, int32_t worker) {
      auto& state = *static_cast<Shared*>(user);
      try {
        state.task(index, worker);
      } catch (...) {
        if (!state.failed.exchange(true)) state.error = std::current_exception();
      }
    };
    call_->parallelFor(call_, count, each, &shared);
    if (shared.error) std::rethrow_exception(shared.error);
  }

 private:
  int64_t* report() const { return static_cast<int64_t*>(call_->report); }

  const FerruleCall* call_;
};

}  // namespace ferrule::plugin
