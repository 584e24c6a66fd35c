/// Times the operators from C++ on every device, with their tensors already there, and CUDA's copies.
#include <cuda.h>
#include <ferrule/operator.hpp>
#include <ferrule/shared_object.hpp>
#include <ferrule/transport.hpp>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <functional>
#include <random>

namespace {

using namespace ferrule;

/// The median, in microseconds, of the runs that fit in a third of a second.
double timeOf(const std::function<void()>& work) {
  using Clock = std::chrono::steady_clock;
  work();
  std::vector<double> times;
  for (const auto end = Clock::now() + std::chrono::milliseconds(300); times.size() < 3 || Clock::now() < end;) {
    const auto start = Clock::now();
    work();
    times.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
  }
  std::ranges::sort(times);
  return times[times.size() / 2];
}

template <class T, class Make>
Tensor filled(const Shape& shape, Make make) {
  const Tensor tensor = Tensor::empty(kTypeOf<T>, shape);
  std::generate_n(tensor.data<T>(), tensor.count(), make);
  return tensor;
}

struct Case {
  const char* name;
  Operator op;
  std::vector<Tensor> inputs;
};

std::vector<Case> makeCases() {
  std::mt19937 random(1);
  const auto uniform = [&] { return std::uniform_real_distribution<float>()(random); };
  const auto letterbox = [&](const char* name, const Shape& shape, int64_t side) {
    const Operator op("Letterbox",
                      {{"height", side}, {"width", side}, {"format", shape.size() == 3 ? "nv12" : "packed"}});
    return Case{name, op, {filled<uint8_t>(shape, std::ref(random))}};
  };
  const auto nms = [&](const char* name, int64_t classes, int64_t count, int64_t most, float threshold) {
    int coordinate = 0;
    const Tensor boxes =
        filled<float>({1, count, 4}, [&] { return coordinate++ % 4 < 2 ? 640 * uniform() : 60 + 60 * uniform(); });
    return Case{name,
                Operator("NonMaxSuppression", {{"center_point_box", 1}}),
                {boxes, filled<float>({1, classes, count}, uniform), Tensor::scalar(most), Tensor::scalar(0.5F),
                 Tensor::scalar(threshold)}};
  };
  return {letterbox("Letterbox, one pixel", {1, 1, 1, 3}, 1),
          letterbox("Letterbox, 1920×1080 to 640×640", {1, 1080, 1920, 3}, 640),
          letterbox("Letterbox, 8 of 1280×720 NV12 to 640×640", {8, 1080, 1280}, 640),
          nms("NMS, 80 × 8400, about 200 candidates", 80, 8400, 100, 0.9997F),
          nms("NMS, 1 × 10000, all candidates", 1, 10000, 10000, 0)};
}

void timeOperators() {
  auto devices = transport::getAllTransports();
  std::erase_if(devices, [](const auto& device) { return device.scheme == "shm" || device.scheme == "vulkan"; });
  std::printf("| Case |");
  for (const auto& device : devices) std::printf(" %s |", device.uri.c_str());
  std::printf("\n|---|");
  for (size_t i = 0; i < devices.size(); ++i) std::printf("---|");
  for (const Case& each : makeCases()) {
    std::printf("\n| %s |", each.name);
    for (const auto& device : devices) {
      std::vector<Tensor> inputs = each.inputs;
      for (Tensor& input : inputs) input = input.shape().empty() ? input : input.copyTo(device.uri);
      const std::vector<Tensor> buffers = each.op(inputs);
      const double took = timeOf([&] { each.op(inputs, buffers); });
      std::printf(took < 999.5 ? " %.3g µs |" : " %.3g ms |", took < 999.5 ? took : took / 1000);
    }
  }
  std::printf("\n");
}

/// Ferrule's copies of pinned and of ordinary memory, beside the driver's own of pinned memory.
void timeCudaCopies(const std::string& uri) {
  const SharedObject driver = SharedObject::driver("libcuda.so.1");
  FERRULE_IMPORT(driver, cuCtxPushCurrent);
  FERRULE_IMPORT(driver, cuMemcpyHtoD);
  FERRULE_IMPORT(driver, cuMemcpyDtoH);
  cuCtxPushCurrent(
      static_cast<CUcontext>(transport::createNativeContext(uri, transport::NativeHandleType::CudaContext).get()));
  const auto zeros = [] { return filled<uint8_t>({int64_t{128} << 20}, [] { return 0; }); };
  const Tensor ordinary = zeros();
  const Tensor pinned = zeros();
  const Tensor pin = pinned.to(uri, Transfer::kZeroCopy);
  const Tensor device = ordinary.copyTo(uri);
  const auto address = reinterpret_cast<CUdeviceptr>(device.data());
  const auto rate = [&](const std::function<void()>& work) {
    return static_cast<double>(device.byteSize()) / timeOf(work) / 1000;
  };
  std::printf("\n| %s, GB/s | Raw cuMemcpy, pinned | Ferrule, pinned | Ferrule, ordinary memory |\n|---|---|---|---|\n",
              uri.c_str());
  std::printf("| To the device | %.1f | %.1f | %.1f |\n",
              rate([&] { cuMemcpyHtoD(address, pinned.data(), pinned.byteSize()); }),
              rate([&] { device.copyFrom(pinned); }), rate([&] { device.copyFrom(ordinary); }));
  std::printf("| To the host | %.1f | %.1f | %.1f |\n",
              rate([&] { cuMemcpyDtoH(pinned.data(), address, pinned.byteSize()); }),
              rate([&] { pinned.copyFrom(device); }), rate([&] { ordinary.copyFrom(device); }));
}

}  // namespace

int main() try {
  timeOperators();
  for (const auto& device : transport::getTransportsForScheme("cuda")) timeCudaCopies(device.uri);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
