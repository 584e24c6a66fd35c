/// The standard operators on a device against the CPU, which tests/python holds against outside references. These need
/// no Python, so they run on any machine with a GPU.
#include <ferrule/operator.hpp>
#include <ferrule/plugin.hpp>

#include <random>

#include "support.hpp"

namespace ferrule::test {
namespace {

using StandardOperators = OnEachDevice;
RUN_ON_SCHEMES(StandardOperators, "opencl", "cuda");

template <class T>
Tensor randomTensor(const Shape& shape, float most) {
  static std::mt19937 random(1);
  const Tensor tensor = Tensor::empty(kTypeOf<T>, shape);
  std::generate_n(tensor.data<T>(), tensor.count(),
                  [&] { return static_cast<T>(std::uniform_real_distribution<float>(0, most)(random)); });
  return tensor;
}

TEST_P(StandardOperators, LetterboxAgreesWithTheCpu) {
  for (const Shape& shape : {Shape{2, 37, 53, 3}, Shape{1, 200, 90, 3}, Shape{1, 1, 1, 3}, Shape{2, 54, 70}}) {
    const Operator letterbox("Letterbox", {{"height", 50},
                                           {"width", 67},
                                           {"swap_rb", 1},
                                           {"mean", std::vector<float>{1, 2, 3}},
                                           {"format", shape.size() == 3 ? "nv12" : "packed"}});
    const Tensor images = randomTensor<uint8_t>(shape, 255);
    const auto expected = letterbox({images});
    const auto actual = letterbox({images.copyTo(uri)});
    EXPECT_FALSE(actual[0].onHost());
    EXPECT_THAT(valuesOf(actual[0]), testing::Pointwise(testing::FloatNear(1e-6), valuesOf(expected[0])));
    EXPECT_EQ(valuesOf(actual[1]), valuesOf(expected[1]));
  }
}

TEST_P(StandardOperators, NmsAgreesWithTheCpu) {
  for (const auto [classes, count, most] : {std::array{3, 700, 1000}, {2, 513, 7}, {150, 5, 3}, {1, 0, 4}, {1, 9, 0}}) {
    const Operator nms("NonMaxSuppression", {{"center_point_box", count % 2}});
    const Tensor boxes = randomTensor<float>({2, count, 4}, 100);
    const Tensor scores = randomTensor<float>({2, classes, count}, 1);
    const auto on = [&](const std::string& where) {
      return valuesOf<int64_t>(nms({boxes.copyTo(where), scores.copyTo(where), Tensor::scalar(most),
                                    Tensor::scalar(0.5), Tensor::scalar(0.1)})[0]);
    };
    EXPECT_EQ(on(uri), on("cpu://"));
  }
}

struct Twice {
  static constexpr const char* kName = "Twice";

  void define(plugin::Definition& op) const {
    op.output("y", DataType::kFloat32, op.input("x", DataType::kFloat32, {.rank = 0}).shape());
    op.native<&Twice::run>();
  }

  void run(const plugin::Call& call) const { *call.output(0).data<float>() = 2 * *call.input(0).data<float>(); }
};

TEST(Operators, AProgramCanRegisterItsOwn) {
  PluginRegistry registry;
  ASSERT_TRUE(registry.registerCreator(plugin::creatorOf<Twice>(), "mine"));
  EXPECT_THAT(valuesOf(Operator("mine::Twice", {}, {.runtime = {.registry = &registry}})({Tensor::scalar(4.0F)})[0]),
              ElementsAre(8));
}

struct TwiceEverywhere : Twice {
  static constexpr auto kDomains = plugin::kTensorRtDomains;
  static constexpr std::array kVersions{"1", "2"};
};

TEST(Operators, OneStructServesSeveralDomainsAndVersions) {
  const FerruleLibrary* library = plugin::libraryOf<TwiceEverywhere>();
  std::vector<std::string> names;
  for (const FerruleCreator* creator : std::span(library->creators, library->creatorCount)) {
    names.push_back(std::string(creator->nameSpace) + " " + creator->version);
  }
  EXPECT_THAT(names, ElementsAre("TRT 1", "TRT 2", "trt 1", "trt 2", "trt.plugins 1", "trt.plugins 2", " 1", " 2"));
}

}  // namespace
}  // namespace ferrule::test
