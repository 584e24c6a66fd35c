/// Gives kernels to operators that are defined in PyTorch's dispatcher already, for the rest of the process. `name` is
/// "Name" or "Name.overload". The caller lets one thread at a time in.
#pragma once

#include <ferrule/operator_schema.hpp>

#include <string>

namespace ferrule::pytorch {

/// For tensors on every device, with the arguments that `Kernel` describes.
void implement(const std::string& nameSpace, const std::string& name, const OperatorSchema& schema, bool takesNumbers);

/// Makes the backward pass through the operator an error, at no cost to a call that needs no gradient. False if this
/// PyTorch lacks the means, which are no part of its stable interface.
bool refuseGradients(const std::string& nameSpace, const std::string& name);

}  // namespace ferrule::pytorch
