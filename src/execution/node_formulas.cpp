#include "execution/node_formulas.hpp"

#include <algorithm>
#include <cstring>

#include "binding/strides.hpp"
#include "core/fail.hpp"

namespace ferrule::detail {
namespace {

void setExtents(DLTensor& operand, const Shape& shape, const Shape& strides) {
  std::ranges::copy(shape, operand.shape);
  std::ranges::copy(strides, operand.strides);
}

}  // namespace

NodeFormulas::NodeFormulas(const Plan& plan, DLDevice device) : values_(plan), areInPlace_(plan.inputs.size()) {
  size_t count = 0;
  for (const format::PlanInputT& input : plan.inputs) count += 2 * input.rank + std::max(input.length, 1);
  for (const format::PlanOutputT& output : plan.outputs) count += 2 * output.dims.size();
  numbers_.resize(count + 1);
  int64_t* next = numbers_.data();
  const auto take = [&](int32_t numbers) { return std::exchange(next, next + numbers); };
  const auto add = [&](int32_t type, int32_t rank, DLDevice where) -> DLTensor& {
    return operands_.emplace_back(nullptr, where, rank, toDLPack(fromOnnx(type)), take(rank), take(rank));
  };
  operands_.reserve(plan.inputs.size() + plan.outputs.size());
  for (const format::PlanInputT& input : plan.inputs) {
    if (input.type == 0) {
      operands_.push_back({.device = kHost, .ndim = -1});
    } else if (input.scalar_type == 0) {
      add(input.type, input.rank, device);
    } else {
      DLTensor& operand = add(input.scalar_type, input.rank, kHost);
      operand.data = take(std::max(input.length, 1));
      if (input.rank == 1) setExtents(operand, {input.length}, {1});
    }
  }
  for (const format::PlanOutputT& output : plan.outputs)
    add(output.type, static_cast<int32_t>(output.dims.size()), device);
}

bool NodeFormulas::fits(size_t input, const Shape& shape) const {
  const format::PlanInputT& declared = plan().inputs[input];
  if (declared.scalar_type == 0) return std::cmp_equal(shape.size(), declared.rank);
  return declared.length < 0 || (shape.size() <= 1 && (shape.empty() ? 1 : shape[0]) == declared.length);
}

void NodeFormulas::setInput(size_t input, const Shape& shape, const Shape& strides) {
  setExtents(operands_[input], shape, StrideRule::of(plan().inputs[input]).tidied(shape, strides));
}

void NodeFormulas::setHostValue(size_t input, const void* data, DataType type, const Shape& shape) {
  const format::PlanInputT& declared = plan().inputs[input];
  if (declared.length < 0 && byteSizeOf(DataType::kUInt8, shape) != 1) {
    fail(ErrorCode::kInvalidArgument, "input {} must be one number, but has the shape {}", declared.name,
         toString(shape));
  }
  const size_t size = sizeOf(fromOnnx(declared.scalar_type));
  for (int64_t i = 0; i < (declared.length < 0 ? 1 : declared.length); ++i) {
    const int64_t bits = hostValueOf(data, type, i, declared);
    std::memcpy(static_cast<std::byte*>(operands_[input].data) + i * size, &bits, size);
  }
}

void NodeFormulas::setOutput(size_t index, const Shape& shape, const Shape& strides) {
  setExtents(output(index), shape, StrideRule::of(plan().outputs[index]).tidied(shape, strides));
}

std::optional<int64_t> NodeFormulas::read(const Formula& leaf, int32_t workers, bool arePlaced) const {
  if (leaf.op == FERRULE_EXPR_WORKERS) return workers;
  if (leaf.op == FERRULE_EXPR_ROOM) return room;
  if (leaf.op == FERRULE_EXPR_OUTPUT_STRIDE || leaf.op == FERRULE_EXPR_IN_PLACE) {
    if (!arePlaced) return std::nullopt;
    if (leaf.op == FERRULE_EXPR_IN_PLACE) return areInPlace_[leaf.a] ? 1 : 0;
    return operands_[plan().inputs.size() + leaf.a].strides[leaf.b];
  }
  const DLTensor& input = operands_[leaf.a];
  if (leaf.op == FERRULE_EXPR_DIMENSION) return input.shape[leaf.b];
  if (leaf.op == FERRULE_EXPR_STRIDE) return input.strides[leaf.b];
  const int64_t element = leaf.op == FERRULE_EXPR_ELEMENT ? leaf.b : 0;
  return hostValueOf(input.data, fromDLPack(input.dtype), element, plan().inputs[leaf.a]);
}

void NodeFormulas::evaluate(int32_t workers, bool arePlaced) {
  values_.evaluator().update([&](const Formula& leaf) { return read(leaf, workers, arePlaced); });
  const std::string* broken = values_.brokenRequirement();
  if (broken == nullptr) return;
  std::string shapes;
  for (size_t i = 0; i < plan().inputs.size(); ++i) {
    const format::PlanInputT& declared = plan().inputs[i];
    const DLTensor& input = operands_[i];
    if (input.ndim <= 0 || declared.scalar_type != 0) continue;
    shapes += (shapes.empty() ? "; " : ", ") + declared.name + " is " + toString(std::span(input.shape, input.ndim));
  }
  fail(ErrorCode::kInvalidArgument, "{}{}", *broken, shapes);
}

}  // namespace ferrule::detail
