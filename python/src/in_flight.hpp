/// Keeps other libraries' arrays alive while the work on them is enqueued. All of this needs the GIL.
#pragma once

#include <nanobind/nanobind.h>
#include <ferrule/device.hpp>
#include <ferrule/tensor.hpp>

#include <memory>
#include <vector>

namespace ferrule::python {

namespace nb = nanobind;

/// The arrays of one call that nothing else protects. A call waits for the work on the host's memory, and a
/// ferrule.Tensor records the work on its own, so `add` passes over both.
class Loans {
 public:
  struct Loan {
    const void* data;
    std::shared_ptr<void> array;
    std::shared_ptr<void> memory;  ///< What the array's library gave to keep it, if anything.
  };

  void add(nb::handle array, const Tensor& tensor);
  void add(nb::handle array, const DLTensor& view);
  bool empty() const { return loans_.empty(); }

  /// Holds them until the work that `stream` has now is done. Where too much is held, it waits for earlier calls.
  void holdUntilDone(transport::Device& device, void* stream);

 private:
  std::vector<Loan> loans_;
  size_t bytes_ = 0;
};

/// Lets go of the arrays whose work is done. Each call that holds some does so too, as does the garbage collector.
void releaseFinishedLoans();

}  // namespace ferrule::python
