#pragma once

#include <ferrule/tensor.hpp>

#include <cstddef>
#include <memory>
#include <string>
#include <vector>

#include "engine/bound_operator.hpp"

namespace ferrule::detail {

struct GuardedResult {
  std::vector<Tensor> outputs;  ///< On the host.
  std::string fault;            ///< What the operator reported in their place.
  std::string trespass;         ///< What it wrote that it must not.
};

struct Fill {
  std::byte written;  ///< What the outputs and their guards start as.
  std::byte read;     ///< The workspace, its guards and those of the inputs.
};

/// Runs an operator once, with guard bytes round each tensor and the workspace. A buffer of OpenCL's is passed whole,
/// so it has guards after it alone.
GuardedResult runGuarded(const std::shared_ptr<const BoundOperator>& op, const std::vector<Tensor>& inputs, Fill fill,
                         int threads);

}  // namespace ferrule::detail
