#pragma once

#include <ferrule/tensor.hpp>

#include <span>
#include <vector>

#include "format/plan.hpp"

namespace ferrule::detail {

/// One node's tensors as its tactic sees them, and the values that its plan's formulas have for those.
class FERRULE_API NodeFormulas {
 public:
  /// `plan` must outlive it.
  NodeFormulas(const Plan& plan, DLDevice device);
  NodeFormulas(NodeFormulas&&) = default;
  NodeFormulas& operator=(NodeFormulas&&) = default;

  const Plan& plan() const { return values_.plan(); }
  const PlanValues& values() const { return values_; }

  /// Whether the plan was made for an input of this rank, or for a list of this length.
  bool fits(size_t input, const Shape& shape) const;

  /// These take a shape that fits.
  void setInput(size_t input, const Shape& shape, const Shape& strides);
  void setHostValue(size_t input, const void* data, DataType type, const Shape& shape);
  void setOutput(size_t index, const Shape& shape, const Shape& strides);
  void setInPlace(size_t input, bool isInPlace) { areInPlace_[input] = isInPlace; }

  /// Throws for a requirement that does not hold. Until `arePlaced`, the outputs' strides are not known.
  void evaluate(int32_t workers, bool arePlaced);

  /// The inputs, and then the outputs. Their addresses are the caller's to set, but for those of host values.
  std::span<DLTensor> operands() { return operands_; }
  std::span<const DLTensor> operands() const { return operands_; }
  DLTensor& output(size_t index) { return operands_[plan().inputs.size() + index]; }

  /// What `Definition::room` stands for at the next evaluation.
  int64_t room = int64_t{1} << 48;

 private:
  std::optional<int64_t> read(const Formula& leaf, int32_t workers, bool arePlaced) const;

  PlanValues values_;
  std::vector<DLTensor> operands_;
  std::vector<int64_t> numbers_;  ///< The operands' shapes and strides, and the host values.
  std::vector<bool> areInPlace_;
};

}  // namespace ferrule::detail
