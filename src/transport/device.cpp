#include <unistd.h>
#include <xxhash.h>
#include <ferrule/transport.hpp>

#include "core/fail.hpp"
#include "transport/endpoints.hpp"

namespace ferrule::transport {
namespace {

constexpr std::string_view kPrelude =
#include "kernel.h.inc"
    ;

std::array<uint64_t, 2> fingerprintOf(const KernelCode& code) {
  XXH128_hash_t hash{};
  for (const std::string* form : {&code.source, &code.ptx, &code.binary}) {
    hash = XXH3_128bits_withSeed(form->data(), form->size(), hash.low64 ^ hash.high64);
  }
  return {hash.low64, hash.high64};
}

}  // namespace

std::string withLineMark(const KernelCode& code) {
  std::string name = code.name;
  std::erase_if(name, [](unsigned char c) { return c < ' ' || c == '"' || c == '\\' || c == '?'; });
  const size_t start = code.source.starts_with("\xEF\xBB\xBF") ? 3 : 0;
  return "#line 1 \"" + name + "\"\n" + code.source.substr(start) + "\n";
}

std::string withPrelude(const KernelCode& code) {
  return "#line 1 \"ferrule/kernel.h\"\n" + std::string(kPrelude) + withLineMark(code);
}

void requireArgCount(size_t paramCount, std::span<const KernelArg> args) {
  if (paramCount == args.size()) return;
  detail::fail(ErrorCode::kPlugin, "it has {} parameters, but is launched with {} arguments", paramCount, args.size());
}

void failOnArg(size_t index, const KernelArg& arg, std::string_view parameter) {
  detail::fail(ErrorCode::kPlugin, "argument {} is {}, which does not fit its parameter{}{} (the first argument is 0)",
               index,
               arg.isMemory    ? "a pointer"
               : arg.isFloat   ? "a float"
               : arg.size == 4 ? "an int"
                               : "an Int64",
               parameter.empty() ? "" : ", ", parameter);
}

Event::Event(Device& device) : device_(device.shared_from_this()) {}

bool Event::isDone() {
  if (auto* polled = dynamic_cast<PolledEvent*>(this)) return polled->poll();
  wait();
  return true;
}

Stream::Stream(Device& device) : device_(device.shared_from_this()) {}

void Stream::launch(Kernel& /*kernel*/, const LaunchGeometry& /*geometry*/, std::span<const KernelArg> /*args*/) {
  detail::fail(ErrorCode::kDevice, "{} runs no kernels", device_->info().uri);
}

Device::Device(TransportInfo info) : info_(std::move(info)), forks_(detail::forkCount()) {}

void Device::requireUsable() const {
  detail::requireNoForkSince(forks_, info_);
}

std::shared_ptr<Memory> Device::share(const std::shared_ptr<Memory>& /*from*/, std::string& whyNot) {
  whyNot = info_.uri + " cannot take on memory that it did not allocate";
  return nullptr;
}

std::shared_ptr<Memory> Device::importMemory(int descriptor) {
  close(descriptor);
  detail::fail(ErrorCode::kDevice, "{} cannot import memory", info_.uri);
}

std::shared_ptr<Memory> Device::describe(void* handle, size_t size, std::shared_ptr<void> resources,
                                         const std::shared_ptr<Memory>& base) {
  auto memory = std::make_shared<Memory>();
  memory->device = shared_from_this();
  memory->base = base;
  memory->resources = std::move(resources);
  memory->handle = handle;
  memory->size = size;
  memory->host = isHost() ? handle : base ? base->host : nullptr;
  return memory;
}

FerruleThreads Device::threads(int /*count*/) {
  return {nullptr, 1, [](void* /*pool*/, int32_t count, void (*work)(void*, size_t), void* user) {
            for (int32_t worker = 0; worker < count; ++worker) work(user, worker);
          }};
}

KernelCode Device::compile(const KernelCode& code) {
  return code;
}

std::unique_ptr<Module> Device::load(const KernelCode& code) {
  detail::fail(ErrorCode::kDevice, "{} cannot load the kernels of {}", info_.uri, code.name);
}

std::shared_ptr<const Module> Device::module(const KernelCode& code) {
  if (isHost() && code.binary.empty()) return load(code);  // It is the plugin's, which may be unloaded.
  requireUsable();
  const std::scoped_lock lock(nativeContextMutex(info_.uri), mutex_);
  auto& module = modules_[fingerprintOf(code)];
  if (!module) module = load(code);
  return module;
}

Tensor Device::empty(DataType type, const Shape& shape) {
  requireUsable();
  return {allocate(byteSizeOf(type, shape)), type, shape};
}

}  // namespace ferrule::transport
