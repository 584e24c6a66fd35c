/// Operators that use what a region offers: layouts, views, lists, weights that they rearrange, and a schema.
#include <ferrule/plugin.hpp>

#include <algorithm>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

using namespace ferrule::plugin;
using ferrule::TensorLayout;

/// Adds each channel's number to it, and 100 more if it was given its channels last.
struct NumberChannels {
  static constexpr const char* kName = "local::NumberChannels";
  int64_t follows = 0;

  void fields(FieldList& field) { field("follows", follows); }

  void define(Definition& op) const {
    const TensorLayout layout = op.chooseLayout(follows != 0 ? PreferLayout::kAsInputs : PreferLayout::kChannelsLast);
    const Input x = op.input("x", kFloat32, {.rank = 3, .layout = layout});
    op.output("y", kFloat32, x.shape(), {.layout = layout, .overwrites = {x}});
    op.native<&NumberChannels::run>({.values = {layout == TensorLayout::kChannelsLast ? 100 : 0}});
  }

  void run(const Call& call) const {
    const TensorView x = call.input(0);
    const TensorView y = call.output(0);
    const bool isChannelsLast = call.value(0) != 0;
    if (x.stride(isChannelsLast ? 1 : 2) != 1 || y.stride(isChannelsLast ? 1 : 2) != 1)
      throw std::logic_error("it was given another layout than it declared");
    const auto at = [](const TensorView& tensor, int64_t image, int64_t channel, int64_t pixel) -> float& {
      return tensor.data<float>()[image * tensor.stride(0) + channel * tensor.stride(1) + pixel * tensor.stride(2)];
    };
    for (int64_t i = 0; i < x.count(); ++i) {
      const int64_t image = i / (x.dim(1) * x.dim(2));
      const int64_t channel = i / x.dim(2) % x.dim(1);
      at(y, image, channel, i % x.dim(2)) =
          at(x, image, channel, i % x.dim(2)) + static_cast<float>(channel + call.value(0));
    }
  }
};

/// The elements of a vector from `range[0]` up to `range[1]`.
struct Window {
  static constexpr const char* kName = "local::Window";

  void define(Definition& op) const {
    const Input x = op.input("x", kFloat32, {.rank = 1});
    const ListInput range = op.list("range", kInt64);
    op.require(less(-1, range.at(0)) * less(range.at(1), x.dim(0) + 1), "the range must be within x");
    op.output("y", kFloat32, {range[1] - range[0]}, {.view = InputView{x, {1}, range[0]}});
    op.native<&Window::run>({.values = {range[0]}});
  }

  void run(const Call& call) const {
    std::copy_n(call.input(0).data<float>() + call.value(0), call.output(0).count(), call.output(0).data<float>());
  }
};

/// Multiplies by constant weights, which it keeps in reverse.
struct Weigh {
  static constexpr const char* kName = "local::Weigh";
  int64_t forgets = 0;
  std::vector<float> reversed;
  std::string tactic;

  static void schema(HostSchema& host) {
    const int x = host.input("x", kFloat32, {.rank = 1});
    host.input("weights", kFloat32, {.rank = 1});
    host.outputLike(x);
  }

  void fields(FieldList& field) { field("forgets", forgets); }

  void prepare(const Preparation& preparation) {
    tactic = preparation.tactic();
    const TensorView weights = preparation.constant(1);
    if (!weights) return;
    reversed.resize(weights.count());
    std::reverse_copy(weights.data<float>(), weights.data<float>() + weights.count(), reversed.begin());
    preparation.release(1);
  }

  void restore(size_t /*input*/, void* bytes) const {
    if (forgets == 0) std::ranges::reverse_copy(reversed, static_cast<float*>(bytes));
  }

  void define(Definition& op) const {
    const Input x = op.input("x", kFloat32, {.rank = 1});
    op.require(equal(op.input("weights", kFloat32, {.rank = 1}).dim(0), x.dim(0)), "each element needs a weight");
    op.output("y", kFloat32, x.shape());
    op.native<&Weigh::run>({.name = "reversed"});
  }

  void run(const Call& call) const {
    if (tactic != "reversed") throw std::logic_error("it was prepared for another tactic");
    const int64_t count = call.input(0).count();
    for (int64_t i = 0; i < count; ++i) {
      const float weight = reversed.empty() ? call.input(1).data<float>()[i] : reversed[count - 1 - i];
      call.output(0).data<float>()[i] = call.input(0).data<float>()[i] * weight;
    }
  }
};

}  // namespace

FERRULE_PLUGIN_LIBRARY(NumberChannels, Window, Weigh)
