#include "elementwise/elementwise.hpp"

#include <cfloat>
#include <cmath>

#include "common/launch.hpp"
#include "cpu/loops.hpp"
#include "elementwise.kernel.h"
#include "movement/copy.hpp"

namespace ferrule::dense {
namespace {

constexpr float kLargestHalf = 65504;

bool givesTruth(int code) {
  return code == kIsNan || code == kIsInf || (code >= kEqual && code <= kGreaterOrEqual);
}

/// A launch with the parameters of MAP.
Launch mapWith(Definition& op, const char* kernel, int code, const ElementwiseTensors& tensors) {
  const Input& x = tensors.operands[0];
  Launch launch(op, kernel);
  launch.pass(code, x, tensors.result, x.type(), tensors.resultType).walk(tensors.dims, tensors.layout);
  launch.operand(stridesOf(x)).operand(stridesOf(tensors.result));
  return launch;
}

/// These two give 1 where the compact kernel does the work.
Expr launchCompactMap(Definition& op, const char* kernel, const ElementwiseTensors& tensors,
                      const std::vector<Arg>& coefficients = {}) {
  const Input& x = tensors.operands[0];
  if (x.type() != kFloat32) return op.constant(0);
  const Expr fits = isDense(op, tensors.dims, stridesOf(x), tensors.layout) *
                    isDense(op, tensors.dims, stridesOf(tensors.result), tensors.layout);
  Launch launch(op, kernel);
  launch.onlyIf(fits).pass(x, tensors.result);
  for (const Arg& coefficient : coefficients) launch.pass(coefficient);
  launch.declare(x.count());
  return fits;
}

Expr launchArithmetic(Definition& op, int code, const ElementwiseTensors& tensors) {
  const bool isArithmetic = code >= kAdd && code <= kDiv && tensors.operands.size() == 2;
  if (!isArithmetic || tensors.resultType != kFloat32 || tensors.dims.size() > kFewAxes) return op.constant(0);
  const Expr fits = isDense(op, tensors.dims, stridesOf(tensors.result), tensors.layout);
  Launch launch(op, "arithmetic");
  launch.onlyIf(fits).pass(code, tensors.operands[0], tensors.operands[1], tensors.result);
  launch.fewAxes().walk(tensors.dims, tensors.layout);
  for (const Input& operand : tensors.operands) launch.operand(broadcastStrides(op, operand, tensors.dims.size()));
  launch.declare();
  return fits;
}

void launchChoice(Definition& op, const ElementwiseTensors& tensors) {
  const std::vector<Input>& operands = tensors.operands;
  Launch launch(op, "choose");
  launch.pass(operands[0], operands[1], operands[2], tensors.result, elementSizeOf(operands[1]));
  launch.walk(tensors.dims, tensors.layout);
  for (const Input& operand : operands) launch.operand(broadcastStrides(op, operand, tensors.dims.size()));
  launch.operand(stridesOf(tensors.result)).declare();
}

}  // namespace

ElementwiseTensors::ElementwiseTensors(Definition& op, std::vector<Input> inputs, DataType type, bool mayOverwrite)
    : operands(std::move(inputs)), resultType(type) {
  OutputOptions options;
  for (const Input& operand : operands) {
    dims = broadcast(op, dims, operand.shape());
    if (mayOverwrite && sizeOf(operand.type()) == sizeOf(type)) options.overwrites.push_back(operand);
  }
  layout = options.layout = layoutFor(op, dims.size());
  result = stridedOutput(op, "y", type, dims, options);
}

void Elementwise::define(Definition& op) const {
  const std::vector<Input> operands = declareOperands(op);
  const bool isVariadic = variant.operands == ElementwiseVariant::kAnyNumber;
  if (isVariadic && operands.size() == 1) return defineIdentity(op, operands[0]);
  if (code == kClip) {
    const DataType boundType = isFloat(operands[0].type()) ? kFloat32 : kInt64;
    const Input least = op.scalar("min", boundType, true);
    const Input most = op.scalar("max", boundType, true);
    return launchClip(op, ElementwiseTensors(op, operands, operands[0].type()), least, most);
  }
  const DataType type = givesTruth(code) ? kBool : operands[code == kWhere ? 1 : 0].type();
  // A third operand is read after the result was first written, and may be the same tensor as the first.
  const ElementwiseTensors tensors(op, operands, type, !isVariadic || operands.size() == 2);
  const auto isFloat32 = [](const Input& operand) { return operand.type() == kFloat32; };
  if (isChainCode(code) && operands.size() <= 2 && std::ranges::all_of(operands, isFloat32))
    op.native<&Elementwise::runOnCpu>({.values = {operands.size()}});
  const DataType own = operands.back().type();
  const bool isTyped = operands.size() <= (isVariadic ? 2 : 3) && isTypedCode(code, own);
  if (isTyped) op.native<&Elementwise::runTypedOnCpu>({.values = {operands.size()}});
  // No portable kernel computes in float64.
  if (own == kFloat64 && code != kWhere) return require(isTyped, "it does not take float64");
  op.kernels(kElementwiseKernels);
  if (code == kWhere) return launchChoice(op, tensors);
  if (operands.size() == 1) return launchMap(op, tensors);
  for (size_t second = 1; second < operands.size(); ++second) launchCombination(op, tensors, second);
}

void Elementwise::runOnCpu(const Call& call) const {
  const auto inputs = static_cast<int>(call.value(0));
  ChainStep step{code, 0, inputs - 1, alpha(), beta()};
  if (code == kClip && call.input(1)) step.alpha = *call.input(1).data<float>();
  if (code == kClip && call.input(2)) step.beta = *call.input(2).data<float>();
  runChain(call, inputs, {&step, 1});
}

void Elementwise::runTypedOnCpu(const Call& call) const {
  mapTyped(call, code, static_cast<int>(call.value(0)));
}

std::vector<Input> Elementwise::declareOperands(Definition& op) const {
  std::vector<Input> operands;
  if (code == kWhere) operands.push_back(stridedInput(op, "condition", kBool));
  operands.push_back(stridedInput(op, variant.operands == 1 ? "x" : "a", variant.types));
  const Types others = code == kPow ? kNumbers : operands.back().type();
  const size_t count = variant.operands == ElementwiseVariant::kAnyNumber ? op.inputCount() : variant.operands;
  while (operands.size() < count) operands.push_back(stridedInput(op, "b", others));
  return operands;
}

Expr Elementwise::launchActivation(Definition& op, const ElementwiseTensors& tensors) const {
  if (code == kRelu) return launchCompactMap(op, "clipEach", tensors, {0.0F, INFINITY});
  if (code == kLeakyRelu) return launchCompactMap(op, "leakyReluEach", tensors, {alpha()});
  if (code == kHardSigmoid) return launchCompactMap(op, "hardSigmoidEach", tensors, {alpha(), beta(), 0});
  if (code == kHardSwish) return launchCompactMap(op, "hardSigmoidEach", tensors, {1 / 6.0F, 0.5F, 1});
  if (code == kSigmoid) return launchCompactMap(op, "sigmoidEach", tensors);
  return code == kTanh ? launchCompactMap(op, "tanhEach", tensors) : op.constant(0);
}

void Elementwise::launchMap(Definition& op, const ElementwiseTensors& tensors) const {
  if (!isFloat(tensors.operands[0].type())) {
    mapWith(op, "mapIntegers", code, tensors).declare();
  } else if (code >= kSin) {
    mapWith(op, "mapAngles", code, tensors).declare();
  } else {
    const Expr isDone = launchActivation(op, tensors);
    const char* kernel = code >= kExp ? "mapExponentials" : "mapFloats";
    mapWith(op, kernel, code, tensors).onlyIf(1 - isDone).pass(alpha(), beta()).declare();
  }
}

/// Its bounds are fields before opset 11, and inputs from then on.
void Elementwise::launchClip(Definition& op, const ElementwiseTensors& tensors, const Input& least,
                             const Input& most) const {
  if (tensors.resultType == kFloat32) op.native<&Elementwise::runOnCpu>({.values = {1}});
  op.kernels(kElementwiseKernels);
  if (isFloat(tensors.resultType)) {
    // As in ONNX Runtime, an absent bound is the type's largest number, so infinity does not pass.
    const float largest = tensors.resultType == kFloat16 ? kLargestHalf : FLT_MAX;
    const Arg low = least ? Arg(least) : Arg(alpha() == -FLT_MAX ? -largest : alpha());
    const Arg high = most ? Arg(most) : Arg(beta() == FLT_MAX ? largest : beta());
    const Expr isDone = launchCompactMap(op, "clipEach", tensors, {low, high});
    mapWith(op, "mapFloats", code, tensors).onlyIf(1 - isDone).pass(low, high).declare();
  } else {
    require(alpha() == -FLT_MAX && beta() == FLT_MAX, "the bounds of integers must be inputs");
    const bool isUnsigned = tensors.resultType == kUInt64;
    const Arg low = least ? Arg(least) : Arg(isUnsigned ? int64_t{0} : INT64_MIN);
    const Arg high = most ? Arg(most) : Arg(isUnsigned ? int64_t{-1} : INT64_MAX);
    mapWith(op, "clipIntegers", code, tensors).pass(low, high).declare();
  }
}

/// Combines the operand `second` with the first, or from the third on with the result so far.
void Elementwise::launchCombination(Definition& op, const ElementwiseTensors& tensors, size_t second) const {
  const Input& a = tensors.operands[0];
  const Input& b = tensors.operands[second];
  const size_t count = tensors.operands.size();
  const bool isPower = code == kPow || (code >= kMod && isFloat(a.type()));
  const bool isOfFloats = !isPower && isFloat(a.type());
  const Dims resultStrides = stridesOf(tensors.result);

  Launch launch(op, isPower ? "combinePowers" : isOfFloats ? "combineFloats" : "combineIntegers");
  launch.onlyIf(1 - launchArithmetic(op, code, tensors));
  launch.pass(code == kScaledSum && second + 1 < count ? int{kAdd} : code);
  if (second == 1) {
    launch.pass(a);
  } else {
    launch.pass(tensors.result);
  }
  launch.pass(b, tensors.result, a.type(), b.type(), tensors.resultType).walk(tensors.dims, tensors.layout);
  launch.operand(second == 1 ? broadcastStrides(op, a, tensors.dims.size()) : resultStrides);
  launch.operand(broadcastStrides(op, b, tensors.dims.size())).operand(resultStrides);
  if (isOfFloats) {
    launch.pass(1 / static_cast<float>(count));
  } else if (!isPower && (code == kDiv || code >= kMod)) {
    launch.pass(Arg::report(), op.fault("an integer is divided by zero"));
  } else if (!isPower) {
    // A node with a report has it read back after each run, so this one passes a tensor in its place.
    launch.pass(tensors.result, 0);
  }
  launch.declare();
}

void declareConversion(Definition& op, const ElementwiseTensors& tensors) {
  const DataType from = tensors.operands[0].type();
  const bool isTyped = isConvertible(from) && isConvertible(tensors.resultType);
  if (isTyped) op.native<convertTyped>();
  if (from == kFloat64 || tensors.resultType == kFloat64)
    return require(isTyped, "it does not cast between float64 and that type");
  op.kernels(kElementwiseKernels);
  mapWith(op, "convert", 0, tensors).declare();
}

}  // namespace ferrule::dense
