#include "execution/destination.hpp"

#include <ferrule/transport.hpp>

#include <algorithm>

#include "binding/program.hpp"
#include "core/fail.hpp"
#include "transport/layout.hpp"
#include "transport/transfer.hpp"

namespace ferrule::detail {

CallerDestination::CallerDestination(const Program& program, std::span<const Tensor> inputs,
                                     std::span<const Tensor> buffers, std::span<Tensor> results,
                                     std::span<const TensorSpec> specs)
    : program_(program), buffers_(buffers), results_(results), specs_(specs) {
  inputsOnDevice_ = program.usesDevice() &&
                    std::ranges::any_of(inputs, [&](const Tensor& input) { return isOn(input, *program.device); });
  if (!buffers.empty() && buffers.size() != results.size()) {
    fail(ErrorCode::kInvalidArgument, "there are {} outputs, but {} buffers were given", results.size(),
         buffers.size());
  }
  for (size_t i = 0; i < buffers.size(); ++i) {
    if (buffers[i]) checkBuffer(i, inputs);
  }
}

std::string_view CallerDestination::outputName(size_t output) const {
  return program_.flow.values[program_.flow.outputs[output]].name;
}

void CallerDestination::checkBuffer(size_t output, std::span<const Tensor> inputs) const {
  const Tensor& buffer = buffers_[output];
  const std::string_view name = outputName(output);
  const DataType type = program_.flow.values[program_.flow.outputs[output]].type;
  if (buffer.type() != type) {
    fail(ErrorCode::kInvalidArgument, "output {:?} is {}, but its buffer is {}", name, nameOf(type),
         nameOf(buffer.type()));
  }
  if (!(buffer.onHost() ? isReadableInPlace(buffer) : buffer.isDense()) || buffer.isReadOnly()) {
    fail(ErrorCode::kInvalidArgument, "the buffer for output {:?} must be writable, contiguous and aligned", name);
  }
  const auto clashes = [&](const Tensor& other) { return overlaps(buffer, other); };
  if (std::ranges::any_of(inputs, clashes) || std::ranges::any_of(buffers_.first(output), clashes)) {
    fail(ErrorCode::kInvalidArgument, "the buffer for output {:?} overlaps an input or another buffer", name);
  }
}

bool CallerDestination::wantsDevice(size_t output) const {
  return isGiven(output) ? program_.usesDevice() && isOn(buffers_[output], *program_.device) : inputsOnDevice_;
}

const Tensor& CallerDestination::place(size_t output, DataType type, const Shape& shape) {
  if (!isGiven(output)) {
    return results_[output] = (inputsOnDevice_ ? *program_.device : transport::hostDevice()).empty(type, shape);
  }
  const Tensor& buffer = buffers_[output];
  if (buffer.shape() == shape) return results_[output] = buffer;
  const bool rowsAreFixed = !specs_.empty() && specs_[output].shape.value_or(Shape{-1})[0] >= 0;
  Shape leading = buffer.shape();
  if (!leading.empty() && !shape.empty() && !rowsAreFixed) leading[0] = std::min(leading[0], shape[0]);
  if (leading != shape) {
    fail(ErrorCode::kInvalidArgument, "output {:?} is {}, but its buffer is {}", outputName(output), toString(shape),
         toString(buffer.shape()));
  }
  return results_[output] = buffer.front(shape);
}

const Shape* CallerDestination::fixedShape(size_t output) const {
  if (!isGiven(output) || (!buffers_[output].onHost() && !wantsDevice(output)) || specs_.empty()) return nullptr;
  const std::optional<Shape>& declared = specs_[output].shape;
  return declared == buffers_[output].shape() ? &buffers_[output].shape() : nullptr;
}

Tensor* CallerDestination::adopter(size_t output) {
  return isGiven(output) || inputsOnDevice_ ? nullptr : &results_[output];
}

}  // namespace ferrule::detail
