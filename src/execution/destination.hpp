#pragma once

#include <ferrule/engine.hpp>
#include <ferrule/tensor.hpp>

#include <span>

namespace ferrule::detail {

struct Program;

/// Where a run's outputs go.
class FERRULE_API Destination {
 public:
  virtual ~Destination() = default;

  virtual bool wantsDevice(size_t /*output*/) const { return false; }

  /// Dense memory for an output, asked for once in a run. The tensor stays in place until the run ends.
  virtual const Tensor& place(size_t output, DataType type, const Shape& shape) = 0;

  /// The shape of an output that has memory waiting for it before it is computed, or null.
  virtual const Shape* fixedShape(size_t /*output*/) const { return nullptr; }

  /// Where to put a host tensor that owns its memory, in place of a copy; null if a copy is needed.
  virtual Tensor* adopter(size_t /*output*/) { return nullptr; }
};

/// The caller's buffers where it gave any, and new tensors for the rest.
class FERRULE_API CallerDestination final : public Destination {
 public:
  /// Throws for an input or a buffer that `program` cannot use. `specs` may be empty.
  CallerDestination(const Program& program, std::span<const Tensor> inputs, std::span<const Tensor> buffers,
                    std::span<Tensor> results, std::span<const TensorSpec> specs = {});

  bool wantsDevice(size_t output) const override;
  const Tensor& place(size_t output, DataType type, const Shape& shape) override;
  const Shape* fixedShape(size_t output) const override;
  Tensor* adopter(size_t output) override;

 private:
  bool isGiven(size_t output) const { return !buffers_.empty() && buffers_[output]; }
  std::string_view outputName(size_t output) const;
  void checkBuffer(size_t output, std::span<const Tensor> inputs) const;

  const Program& program_;
  std::span<const Tensor> buffers_;
  std::span<Tensor> results_;
  std::span<const TensorSpec> specs_;
  bool inputsOnDevice_ = false;
};

}  // namespace ferrule::detail
