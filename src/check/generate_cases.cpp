// Shapes are drawn at random, and then mended: where a requirement says that a dimension equals something, it is set to
// that.
#include <fmt/ranges.h>
#include <ferrule/operator_schema.hpp>

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

#include "check/check_case.hpp"
#include "core/numbers.hpp"
#include "definition/instance.hpp"
#include "format/plan.hpp"

namespace ferrule::detail {
namespace {

constexpr int kShapesPerOperator = 12;
constexpr int kAttempts = 400;
constexpr double kMostElements = 1 << 16;
constexpr int64_t kScalar = 3;

class Generator {
 public:
  explicit Generator(const CreatorHandle& creator) : schema_(schemaOf(creator)) {}

  std::vector<CheckCase> generate() {
    for (int index = 0; index < kShapesPerOperator; ++index) add(schema_.exampleFields, index);
    for (const FieldSpec& spec : schema_.creator->fields) {
      Fields fields = schema_.exampleFields;
      const FieldValue initial = fields.try_emplace(spec.name, spec.value).first->second;
      for (const int step : {1, -1}) {
        fields[spec.name] = std::visit([&](const auto& value) -> FieldValue { return changed(value, step); }, initial);
        if (fields[spec.name] == initial || add(fields, 1)) break;
      }
    }
    return std::move(cases_);
  }

 private:
  static int64_t changed(int64_t value, int step) {
    return value < INT64_MAX && value > INT64_MIN ? value + step : value;
  }
  static float changed(float value, int step) { return value * 0.75F + 0.1F * static_cast<float>(step); }
  static std::string changed(const std::string& value, int /*step*/) { return value; }

  template <class T>
  static std::vector<T> changed(std::vector<T> values, int step) {
    for (T& value : values) value = changed(value, step);
    return values;
  }

  bool add(const Fields& fields, int index) try {
    const Instance instance(schema_.creator, fields);
    for (int attempt = 0; attempt < kAttempts; ++attempt) {
      try {
        const PlanWithCode definition = instance.define({drawSignature(index, attempt)});
        if (const auto shapes = drawShapes(definition.plan, index)) return addCase(fields, definition.plan, *shapes);
      } catch (const Error&) {
        continue;  // It refuses these types, ranks or shapes.
      }
    }
    return false;
  } catch (const Error&) {
    return false;  // It refuses these fields.
  }

  /// The cases take the types in turn, the same for every input that has it.
  std::vector<InputKind> drawSignature(int index, int attempt) {
    std::vector<InputKind> signature;
    const auto sharedRank = static_cast<int32_t>(attempt == 0 ? 1 + index % 4 : 1 + random_() % 5);
    for (const OperatorSchema::Input& input : schema_.inputs) {
      uint64_t types = input.types;
      for (int skip = types != 0 ? (attempt < kAttempts / 2 ? index / 2 : 0) % std::popcount(types) : 0; skip > 0;
           --skip)
        types &= types - 1;
      const DataType type = types != 0 ? fromOnnx(std::countr_zero(types)) : input.scalarType;
      const int32_t rank = input.rank >= 0    ? input.rank
                           : attempt % 2 == 0 ? sharedRank
                                              : static_cast<int32_t>(random_() % 6);
      const bool isPresent = !input.optional || (attempt < kAttempts / 4 ? index % 3 != 0 : random_() % 2 == 0);
      signature.push_back({isPresent, type, rank});
    }
    return signature;
  }

  std::optional<std::vector<Shape>> drawShapes(const Plan& plan, int index) {
    constexpr std::array<int64_t, 10> kExtents{1, 2, 2, 3, 4, 5, 6, 8, 17, 33};
    std::vector<Shape> shapes;
    for (const format::PlanInputT& input : plan.inputs) {
      std::vector<int64_t> dims(input.rank);
      for (int64_t& dim : dims) dim = kExtents[random_() % kExtents.size()];
      // Some reach past a block or a tile, and the last is empty.
      const bool isLast = index == kShapesPerOperator - 1;
      if (!dims.empty() && (index % 4 == 1 || (isLast && shapes.empty())))
        dims[random_() % dims.size()] = isLast ? 0 : index < 4 ? 261 : 1030;
      shapes.emplace_back(dims);
    }
    PlanValues values(plan);
    for (size_t round = 0; round <= plan.formulas.size(); ++round) {
      values.evaluator().update([&](const Formula& leaf) {
        return leaf.op == FERRULE_EXPR_DIMENSION ? shapes[leaf.a][leaf.b]
               : leaf.op == FERRULE_EXPR_SCALAR  ? kScalar
                                                 : 1;
      });
      const auto broken = std::ranges::find_if(plan.requirements,
                                               [&](const auto& each) { return values.get(each.condition, "") == 0; });
      if (broken == plan.requirements.end())
        return isSmall(plan, values, shapes) ? std::optional(shapes) : std::nullopt;
      if (!mend(plan, values, broken->condition, shapes)) break;
    }
    return std::nullopt;
  }

  /// Takes one step towards making a formula that is 0 true.
  bool mend(const Plan& plan, const PlanValues& values, int32_t id, std::vector<Shape>& shapes) {
    const Formula& formula = plan.formulas[id];
    if (formula.op < FERRULE_EXPR_ADD || formula.op == FERRULE_EXPR_LESS || values.get(id, "") != 0) return false;
    if (formula.op != FERRULE_EXPR_EQUAL)
      return mend(plan, values, formula.a, shapes) || mend(plan, values, formula.b, shapes);
    const auto set = [&](int32_t side, int32_t other) {
      const Formula& leaf = plan.formulas[side];
      if (leaf.op == FERRULE_EXPR_DIMENSION) shapes[leaf.a][leaf.b] = values.get(other, "", 0, INT32_MAX);
      return leaf.op == FERRULE_EXPR_DIMENSION;
    };
    return random_() % 2 == 0 ? set(formula.a, formula.b) || set(formula.b, formula.a)
                              : set(formula.b, formula.a) || set(formula.a, formula.b);
  }

  static bool isSmall(const Plan& plan, const PlanValues& values, std::vector<Shape> shapes) {
    for (size_t i = 0; i < plan.outputs.size(); ++i) shapes.push_back(values.outputShape(i));
    return std::ranges::all_of(shapes, [](const Shape& shape) {
      double count = 1;
      for (const int64_t dim : shape) count *= static_cast<double>(dim);
      return count <= kMostElements;
    });
  }

  /// Integers are mostly indices, so they are small; bytes are mostly pixels.
  bool addCase(const Fields& fields, const Plan& plan, const std::vector<Shape>& shapes) {
    CheckCase& added = cases_.emplace_back(CheckCase{fields});
    for (size_t i = 0; i < shapes.size(); ++i) {
      const DataType type = fromOnnx(plan.inputs[i].type);
      const double scalar = isFloat(type) ? 0.5 : kScalar;
      added.inputs.push_back(type == DataType::kNone           ? Tensor()
                             : plan.inputs[i].scalar_type != 0 ? randomTensor(type, {}, scalar, scalar, random_)
                             : isFloat(type)
                                 ? randomTensor(type, shapes[i], -1, 1, random_)
                                 : randomTensor(type, shapes[i], 0, type == DataType::kUInt8 ? 255 : 1, random_));
    }
    return true;
  }

  OperatorSchema schema_;
  std::mt19937 random_{1};
  std::vector<CheckCase> cases_;
};

}  // namespace

std::string CheckCase::describe() const {
  std::vector<std::string> parts;
  parts.reserve(inputs.size() + fields.size());
  for (const Tensor& input : inputs)
    parts.push_back(input ? fmt::format("{} {}", nameOf(input.type()), toString(input.shape())) : "none");
  for (const auto& [name, value] : fields) parts.push_back(name + "=" + toText(value));
  return fmt::format("({})", fmt::join(parts, ", "));
}

Tensor randomTensor(DataType type, const Shape& shape, double least, double most, std::mt19937& random) {
  Tensor tensor = Tensor::empty(type, shape);
  for (size_t i = 0; i < tensor.count(); ++i) {
    const double value = least + std::generate_canonical<double, 32>(random) * (most - least + (isFloat(type) ? 0 : 1));
    writeReal(static_cast<std::byte*>(tensor.data()) + i * sizeOf(type), type,
              isFloat(type) ? value : std::floor(value));
  }
  return tensor;
}

std::vector<CheckCase> generateCases(const CreatorHandle& creator) {
  return Generator(creator).generate();
}

}  // namespace ferrule::detail
