#include "shapes.hpp"

#include <algorithm>
#include <atomic>
#include <optional>
#include <string>
#include <utility>

#include "ort_api.hpp"

namespace ferrule::ort {
namespace {

struct NamedShape {
  Shape extents;
  std::vector<const char*> names;
};

NamedShape shapeOf(const OrtApi& api, const OrtTensorTypeAndShapeInfo& info) {
  size_t rank = 0;
  check(api, api.GetDimensionsCount(&info, &rank));
  std::vector<int64_t> extents(rank);
  std::vector<const char*> names(rank, "");
  check(api, api.GetDimensions(&info, extents.data(), rank));
  check(api, api.GetSymbolicDimensions(&info, names.data(), rank));
  return {Shape(extents), names};
}

/// ONNX Runtime has no way to be told that an extent is unknown, and takes two of one name for equal.
std::string unusedName() {
  static std::atomic<uint64_t> count = 0;
  return "ferrule_" + std::to_string(++count);
}

void setOutput(const OrtApi& api, OrtShapeInferContext& context, size_t index, DataType type, NamedShape shape) {
  const auto info = create(api, api.ReleaseTensorTypeAndShapeInfo, api.CreateTensorTypeAndShapeInfo);
  check(api, api.SetTensorElementType(info.get(), static_cast<ONNXTensorElementDataType>(type)));
  check(api, api.SetDimensions(info.get(), shape.extents.data(), shape.extents.size()));
  check(api, api.SetSymbolicDimensions(info.get(), shape.names.data(), shape.names.size()));
  check(api, api.ShapeInferContext_SetOutputTypeShape(&context, index, info.get()));
}

}  // namespace

std::vector<Shape> outputShapes(const Declaration& declared, std::span<const Shape> inputs) {
  Evaluator values(declared.formulas);
  values.update([&](const Formula& leaf) -> std::optional<int64_t> {
    if (leaf.op != FERRULE_EXPR_DIMENSION || std::cmp_greater_equal(leaf.b, inputs[leaf.a].size())) return {};
    return inputs[leaf.a][leaf.b] >= 0 ? std::optional(inputs[leaf.a][leaf.b]) : std::nullopt;
  });
  std::vector<Shape> shapes;
  for (const Declaration::Output& output : declared.outputs) {
    std::vector<int64_t> extents;
    for (const int32_t id : output.dims) {
      const bool isKnown =
          declared.formulas[id].op != FERRULE_EXPR_SIZE && values[id].state == Evaluator::State::kKnown;
      extents.push_back(isKnown && values[id].value >= 0 ? values[id].value : -1);
    }
    shapes.emplace_back(extents);
  }
  return shapes;
}

void inferShapes(const OrtApi& api, const Operator& op, OrtShapeInferContext& context, size_t mostOutputs) {
  size_t count = 0;
  check(api, api.ShapeInferContext_GetInputCount(&context, &count));
  std::vector<InputKind> kinds;
  std::vector<Shape> extents;
  std::vector<std::vector<const char*>> names;
  for (size_t i = 0; i < count; ++i) {
    OrtTensorTypeAndShapeInfo* info = nullptr;
    ONNXTensorElementDataType type{};
    check(api, api.ShapeInferContext_GetInputTypeShape(&context, i, &info));
    check(api, api.GetTensorElementType(info, &type));
    const NamedShape shape = shapeOf(api, *info);
    // An unknown rank reads as none.
    const int32_t rank = shape.extents.empty() ? FERRULE_ANY_RANK : static_cast<int32_t>(shape.extents.size());
    kinds.push_back({type != ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED, fromOnnx(type), rank});
    extents.push_back(shape.extents);
    names.push_back(shape.names);
  }
  const Declaration declared = op.declare(kinds);
  if (declared.rankGuessed) return;

  const std::vector<Shape> shapes = outputShapes(declared, extents);
  std::vector<std::string> nameOfFormula(declared.formulas.size());
  for (size_t i = 0; i < std::min(shapes.size(), mostOutputs); ++i) {
    NamedShape shape{shapes[i], {}};
    for (size_t axis = 0; axis < shapes[i].size(); ++axis) {
      const Formula& formula = declared.formulas[declared.outputs[i].dims[axis]];
      std::string& name = nameOfFormula[declared.outputs[i].dims[axis]];
      if (shapes[i][axis] < 0 && name.empty()) {
        if (formula.op == FERRULE_EXPR_DIMENSION && !names[formula.a].empty()) name = names[formula.a][formula.b];
        if (name.empty()) name = unusedName();
      }
      shape.names.push_back(name.c_str());
    }
    setOutput(api, context, i, declared.outputs[i].type, shape);
  }
}

}  // namespace ferrule::ort
