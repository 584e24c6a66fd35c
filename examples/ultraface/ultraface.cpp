/// Finds faces with Linzaer's UltraFace (version-RFB-320.onnx), from the photograph to the boxes in one engine.
#include <ferrule/builder.hpp>
#include <ferrule/onnx.hpp>
#include <ferrule/tensor_file.hpp>

#include <cstdio>
#include <string>
#include <vector>

namespace {

void build(const std::string& modelPath, const std::string& enginePath, std::vector<std::string> targets) {
  auto model = ferrule::onnx::read(modelPath);
  model = ferrule::onnx::addLetterbox(model, {.fields = {{"mean", 127.0F}, {"scale", 1 / 128.0F}}});
  model = ferrule::onnx::addNms(
      model, {.scoreThreshold = 0.7F, .iouThreshold = 0.3F, .backgroundClass = 0, .normalized = true});
  if (targets.empty()) targets = {"host"};
  ferrule::build(model, {.targets = {targets.begin(), targets.end()}}).save(enginePath);
}

void detect(const std::string& enginePath, const std::string& photoPath, const std::string& device) {
  const ferrule::Engine engine = ferrule::load(enginePath, {.device = device});
  const ferrule::NamedTensors faces = engine.run({{"image", ferrule::readTensor(photoPath)}});
  for (size_t i = 0; i < faces.get("scores").count(); ++i) {
    const float* box = faces.get("boxes").data<float>() + 4 * i;
    std::printf("face %.3f at %.1f %.1f %.1f %.1f\n", faces.get("scores").data<float>()[i], box[0], box[1], box[2],
                box[3]);
  }
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> args(argv + 1, argv + argc);
  if (args.size() >= 3 && args[0] == "build") {
    build(args[1], args[2], {args.begin() + 3, args.end()});
  } else if ((args.size() == 3 || args.size() == 4) && args[0] == "detect") {
    detect(args[1], args[2], args.size() == 4 ? args[3] : "");
  } else {
    std::fputs(
        "usage: ultraface build MODEL.onnx ENGINE.fer [TARGET]...\n"
        "       ultraface detect ENGINE.fer PHOTO [DEVICE]\n",
        stderr);
    return 2;
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
