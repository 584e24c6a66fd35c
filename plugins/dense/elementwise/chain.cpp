#include "elementwise/chain.hpp"

#include <algorithm>
#include <ranges>

#include "elementwise/elementwise.hpp"

namespace ferrule::dense {

void Chain::setUp(const FerruleHost& /*host*/) {
  const auto variants = Elementwise::variants();
  for (const auto word : std::views::split(types, ' ')) {
    const std::string_view type(word.begin(), word.end());
    const auto variant = std::ranges::find(variants, type, &ElementwiseVariant::name);
    require(variant != variants.end() && isChainCode(variant->code), "a step is of a type that no chain takes");
    const size_t at = 2 * steps_.size();
    require(at + 1 < std::min(operands.size(), coefficients.size()), "a step lacks its operands or coefficients");
    const auto position = [&](size_t i) { return static_cast<int>(std::clamp<int64_t>(operands[i], -1, INT32_MAX)); };
    steps_.push_back({variant->code, position(at), position(at + 1), coefficients[at], coefficients[at + 1]});
  }
  require(!steps_.empty() && steps_.size() <= kMostChainSteps, "it has no step, or too many");
  require(factor >= 1 && factor <= 1024, "its factor is out of range");
  upsampling_.factor = factor;
  for (const int64_t input : upsampled) {
    require(input >= 0 && input < kMostChainInputs, "it upsamples an input that it lacks");
    upsampling_.inputs.set(input);
  }
}

void Chain::define(Definition& op) const {
  require(op.inputCount() <= kMostChainInputs, "it has too many inputs");
  std::vector<Input> inputs;
  while (inputs.size() < op.inputCount()) inputs.push_back(stridedInput(op, "x", kFloat32));
  for (auto known = static_cast<int>(inputs.size()); const ChainStep& step : steps_) {
    require(std::min(step.a, step.b) >= 0 && std::max(step.a, step.b) < known, "a step reads what does not exist yet");
    ++known;
  }
  Dims dims;
  OutputOptions options;
  for (size_t i = 0; i < inputs.size(); ++i) {
    Dims shape = inputs[i].shape();
    if (upsampling_.inputs[i]) {
      require(shape.size() == 4, "it upsamples only images of two dimensions");
      shape = {shape[0], shape[1], shape[2] * factor, shape[3] * factor};
    } else {
      options.overwrites.push_back(inputs[i]);
    }
    dims = broadcast(op, dims, shape);
  }
  require(upsampled.empty() || dims.size() == 4, "it upsamples only images of two dimensions");
  options.layout = upsampled.empty() ? layoutFor(op, dims.size()) : op.chooseLayout(PreferLayout::kChannelsLast);
  stridedOutput(op, "y", kFloat32, dims, options);
  op.native<&Chain::runOnCpu>({.values = {inputs.size()}});
}

}  // namespace ferrule::dense
