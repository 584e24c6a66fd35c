/// app MODEL.onnx [PLUGIN]...: builds an engine, loads it again, and runs it on two floats named "x".
#include <ferrule/builder.hpp>

#include <array>
#include <cstdio>

int main(int argc, char** argv) try {
  if (argc < 2) {
    std::fputs("usage: app MODEL.onnx [PLUGIN]...\n", stderr);
    return 2;
  }
  const ferrule::RuntimeOptions runtime{.plugins = {argv + 2, argv + argc}};
  const ferrule::Engine built = ferrule::build(argv[1], {runtime});
  const ferrule::Engine engine = ferrule::load(built.bytes(), {runtime});

  const std::array x{-1.0F, 2.0F};
  for (const auto& [name, tensor] : engine.run({{"x", ferrule::Tensor(x.data(), {2})}})) {
    std::printf("%s:", name.c_str());
    for (const float value : std::span(tensor.data<float>(), tensor.count())) std::printf(" %g", value);
    std::puts("");
  }
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "app: %s\n", error.what());
  return 1;
}
