/// What a user types or hands over as a file: URIs, target configs and tensors.
#include <ferrule/error.hpp>
#include <ferrule/onnx.hpp>
#include <ferrule/target.hpp>
#include <ferrule/tensor_file.hpp>
#include <ferrule/transport.hpp>

#include <algorithm>
#include <string>

#include "targets.hpp"

namespace ferrule::fuzz {
namespace {

std::string textOf(Bytes bytes) {
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

}  // namespace

void uri(Bytes bytes) {
  using namespace transport;
  const std::string text = textOf(bytes);
  const auto scheme = getUriScheme(text);
  require(!scheme || text.starts_with(*scheme + "://"), "a scheme is the start of its URI");
  const bool isValid = isValidTransportUri(text);
  require(isValid == (std::ranges::count(getAllTransports(), text, &TransportInfo::uri) == 1), "a valid URI is listed");
  require(isSamePhysicalDevice(text, text) == isValid, "a device is itself");
  require(isValid || (getInteropPaths(text).empty() && getPluginSupportForUri(text).empty() &&
                      getTransportUrisForDevice(text).empty()),
          "nothing is known of a device that is absent");
  require(scheme || !getBackendForUri(text), "a back end goes by the scheme");
  require(Tensor::empty(DataType::kUInt8, {1}, text).count() == 1 && isValid, "only a valid URI opens");
}

void targetConfig(Bytes bytes) {
  const std::string text = textOf(bytes);
  if (text.starts_with("\n")) return TargetTagRegistry::global()->addTagsFromFile(fileWith(bytes), true);
  const Target target(text);
  require(!target.name().empty() || target.config().contains("tag") || target.config().contains("uri"),
          "it has a name");
  // Other bytes may be no UTF-8, which JSON cannot hold.
  if (std::ranges::any_of(text, [](unsigned char c) { return c > 127; })) return;
  try {
    require(Target::exactly(configFromJson(toJson(target.config()))) == target, "a config survives an engine's file");
  } catch (const Error& error) {
    require(false, error.what());
  }
}

void tensorFile(Bytes bytes) {
  const bool isProto = textOf(bytes).starts_with("\x08");
  readAll(isProto ? onnx::readTensor(fileWith(bytes)) : readTensor(fileWith(bytes)));
}

}  // namespace ferrule::fuzz
