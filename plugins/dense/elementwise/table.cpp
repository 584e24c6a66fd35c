/// Each elementwise operator's code, types and fields.
#include <cfloat>

#include "elementwise/elementwise.hpp"

namespace ferrule::dense {
namespace {

constexpr int kAnyNumber = ElementwiseVariant::kAnyNumber;

constexpr ElementwiseVariant kElementwiseTable[] = {
    {"Abs", "6", kAbs, kNumbers},
    {"Neg", "6", kNeg, kFloats | kSignedIntegers},
    {"Sign", "9", kSign, kNumbers},
    {"Reciprocal", "6", kReciprocal},
    {"Sqrt", "6", kSqrt},
    {"Floor", "6", kFloor},
    {"Ceil", "6", kCeil},
    {"Round", "11", kRound},
    {"Relu", "1", kRelu, kFloats | kSignedIntegers},
    {"LeakyRelu", "1", kLeakyRelu, kFloats, 1, {"alpha", 0.01F}},
    {"ThresholdedRelu", "10", kThresholdedRelu, kFloats, 1, {"alpha", 1}},
    {"Clip", "1", kClip, kNumbers, 1, {"min", -FLT_MAX}, {"max", FLT_MAX}},
    {"HardSigmoid", "1", kHardSigmoid, kFloats, 1, {"alpha", 0.2F}, {"beta", 0.5F}},
    {"HardSwish", "1", kHardSwish},
    {"Softsign", "1", kSoftsign},
    {"IsNaN", "9", kIsNan},
    {"IsInf", "10", kIsInf},
    {"Not", "1", kNot, kBool},
    {"Exp", "6", kExp},
    {"Log", "6", kLog},
    {"Erf", "9", kErf},
    {"Sigmoid", "1", kSigmoid},
    {"Tanh", "1", kTanh},
    {"Elu", "6", kElu, kFloats, 1, {"alpha", 1}},
    {"Selu", "6", kSelu, kFloats, 1, {"alpha", 1.6732632F}, {"gamma", 1.050701F}},
    {"Celu", "12", kCelu, kFloats, 1, {"alpha", 1}},
    {"Softplus", "1", kSoftplus},
    {"Swish", "24", kSwish, kFloats, 1, {"alpha", 1}},
    {"Gelu", "20", kGelu},
    {"Sin", "7", kSin, kFloats | kFloat64},
    {"Cos", "7", kCos, kFloats | kFloat64},
    {"Tan", "7", kTan},
    {"Asin", "7", kAsin},
    {"Acos", "7", kAcos},
    {"Atan", "7", kAtan},
    {"Sinh", "9", kSinh},
    {"Cosh", "9", kCosh},
    {"Asinh", "9", kAsinh},
    {"Acosh", "9", kAcosh},
    {"Atanh", "9", kAtanh},
    {"Add", "7", kAdd, kNumbers | kFloat64, 2},
    {"Sub", "7", kSub, kNumbers | kFloat64, 2},
    {"Mul", "7", kMul, kNumbers | kFloat64, 2},
    {"Div", "7", kDiv, kNumbers | kFloat64, 2},
    {"Min", "6", kMin, kNumbers, kAnyNumber},
    {"Max", "6", kMax, kNumbers, kAnyNumber},
    {"Sum", "6", kAdd, kFloats, kAnyNumber},
    {"Mean", "6", kScaledSum, kFloats, kAnyNumber},
    {"PRelu", "7", kPRelu, kNumbers, 2},
    {"Equal", "7", kEqual, kNumbers | kBool, 2},
    {"Less", "7", kLess, kNumbers, 2},
    {"LessOrEqual", "12", kLessOrEqual, kNumbers, 2},
    {"Greater", "7", kGreater, kNumbers, 2},
    {"GreaterOrEqual", "12", kGreaterOrEqual, kNumbers, 2},
    {"And", "7", kAnd, kBool, 2},
    {"Or", "7", kOr, kBool, 2},
    {"Xor", "7", kXor, kBool, 2},
    {"Pow", "7", kPow, kFloats | Types{kInt32, kInt64}, 2},
    {"Mod", "10", kMod, kNumbers, 2},
    {"Where", "9", kWhere, kAllTypes, 3},
};

}  // namespace

std::span<const ElementwiseVariant> Elementwise::variants() {
  return kElementwiseTable;
}

void Elementwise::become(const ElementwiseVariant& chosen) {
  variant = chosen;
  code = chosen.code;
}

void Elementwise::fields(FieldList& field) {
  for (Coefficient* coefficient : {&variant.alpha, &variant.beta}) {
    if (coefficient->name != nullptr) field(coefficient->name, coefficient->value);
  }
  if (code == kGelu) field("approximate", approximate);
  if (code == kMod) field("fmod", truncates);
  if (code == kIsInf) {
    field("detect_negative", detectsNegative);
    field("detect_positive", detectsPositive);
  }
}

void Elementwise::setUp(const FerruleHost& /*host*/) {
  if (choiceOf("approximate", approximate, {"none", "tanh"}) == 1) code = kGeluByTanh;
  require(truncates == 0 || truncates == 1, "its fmod must be 0 or 1");
  if (truncates == 1) code = kFmod;
  if (code == kIsInf) {
    variant.alpha.value = detectsNegative != 0 ? 1 : 0;
    variant.beta.value = detectsPositive != 0 ? 1 : 0;
  }
}

}  // namespace ferrule::dense
