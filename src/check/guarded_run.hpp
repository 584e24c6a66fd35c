#pragma once

#include <ferrule/tensor.hpp>

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "binding/bound_operator.hpp"

namespace ferrule::detail {

struct GuardedResult {
  std::vector<Tensor> outputs;  ///< On the host.
  std::string fault;            ///< What the operator reported in their place.
  std::string trespass;         ///< What it wrote that it must not.
};

/// What differs between the two runs of a case.
struct Variation {
  std::byte written;  ///< What the outputs and their guards start as.
  std::byte read;     ///< The workspace, its guards and those of the inputs.
  int threads;
  bool isBackwards;  ///< The order of a block's threads on the CPU.
};

/// Runs an operator once, with guard bytes round each tensor and the workspace. A buffer of OpenCL's is passed whole,
/// so it has guards after it alone.
GuardedResult runGuarded(const std::shared_ptr<const BoundOperator>& op, const std::vector<Tensor>& inputs,
                         const Variation& variation);

}  // namespace ferrule::detail
