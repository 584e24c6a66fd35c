#include <fmt/ranges.h>
#include <ferrule/survey.hpp>
#include <ferrule/transport.hpp>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <chrono>
#include <cstring>
#include <set>

#include "core/fail.hpp"
#include "core/words.hpp"
#include "transport/endpoints.hpp"

namespace ferrule::transport {
namespace {

using Json = nlohmann::ordered_json;

constexpr int64_t kSmallBytes = 4096;
constexpr int64_t kLargeBytes = int64_t{32} << 20;

template <class Work>
double bestSeconds(int runs, const Work& work) {
  std::chrono::duration<double> best = std::chrono::hours(1);
  for (int run = 0; run < runs; ++run) {
    const auto start = std::chrono::steady_clock::now();
    work();
    best = std::min<std::chrono::duration<double>>(best, std::chrono::steady_clock::now() - start);
  }
  return best.count();
}

void measurePath(const std::string& from, const std::string& to, Json& path) {
  const Tensor small = Tensor::empty(DataType::kUInt8, {kSmallBytes}, from);
  const uint64_t before = bytesCopied();
  small.to(to);
  path["zero_copy"] = bytesCopied() == before;
  path["latency_us"] = bestSeconds(20, [&] { small.to(to); }) * 1e6;

  const Tensor ones = Tensor::empty(DataType::kUInt8, {kLargeBytes});
  std::memset(ones.data(), 1, ones.byteSize());
  const Tensor source = ones.copyTo(from);
  const Tensor target = ones.copyTo(to);
  path["copy_gb_per_s"] = kLargeBytes / bestSeconds(4, [&] { target.copyFrom(source); }) / 1e9;
}

Json identifiersOf(const DeviceIdentity& identity) {
  const DeviceIdentity absent;
  Json found = Json::object();
  if (identity == kHostIdentity) return found;
  if (identity.uuid != absent.uuid) found["uuid"] = fmt::format("{:02x}", fmt::join(identity.uuid, ""));
  if (const auto& pci = identity.pciAddress; pci != absent.pciAddress) {
    found["pci"] = fmt::format("{:04x}:{:02x}:{:02x}.{:x}", pci[0], pci[1], pci[2], pci[3]);
  }
  if (identity.luid != absent.luid) found["luid"] = fmt::format("{:02x}", fmt::join(identity.luid, ""));
  if (identity.vendorId != 0) found["vendor"] = fmt::format("{:04x}", identity.vendorId);
  if (identity.deviceId != 0) found["device"] = fmt::format("{:04x}", identity.deviceId);
  return found;
}

Json describeUri(const TransportInfo& info, bool measure) {
  Json plugins = Json::array();
  for (const PluginSupport& support : getPluginSupportForUri(info.uri)) {
    constexpr std::array kKinds{"operator", "delegate", "decoder", "encoder", "other"};
    plugins.push_back({{"id", support.pluginId},
                       {"kind", kKinds.at(static_cast<size_t>(support.kind))},
                       {"description", support.description},
                       {"zero_copy", support.isZeroCopy}});
  }
  Json paths = Json::array();
  for (const auto& [target, backend] : getInteropPaths(info.uri)) {
    Json& path = paths.emplace_back(Json{{"to", target}, {"backend", backend}});
    try {
      if (measure) measurePath(info.uri, target, path);
    } catch (const Error& error) {
      path["error"] = error.what();
    }
  }
  return {{"uri", info.uri},
          {"name", info.name},
          {"backend", getBackendForUri(info.uri).value_or("")},
          {"identifiers", identifiersOf(info.identity)},
          {"plugins", plugins},
          {"paths", paths}};
}

Json describeMachine(const std::string& scheme, bool measure) {
  const std::vector<TransportInfo> shown = scheme.empty() ? getAllTransports() : getTransportsForScheme(scheme);
  std::map<std::string, std::string> absent = getAbsentSchemes();
  std::erase_if(absent, [&](const auto& each) { return !scheme.empty() && each.first != scheme; });
  if (shown.empty() && absent.empty()) {
    detail::fail(ErrorCode::kDevice, "{}; this machine has {}", detail::whyNoTransport(scheme.empty() ? "cpu" : scheme),
                 detail::listed(getAvailableSchemes()));
  }
  Json devices = Json::array();
  std::set<std::string> done;
  for (const TransportInfo& first : shown) {
    Json uris = Json::array();
    for (const TransportInfo& info : shown) {
      if (isSamePhysicalDevice(first.uri, info.uri) && done.insert(info.uri).second)
        uris.push_back(describeUri(info, measure));
    }
    if (!uris.empty()) devices.push_back({{"name", first.name}, {"transports", uris}});
  }
  return {{"devices", devices}, {"absent", absent}};
}

std::string textOf(const Json& value) {
  return value.get<std::string>();
}

/// What was measured of a path, or nothing.
std::string figuresOf(const Json& path, const char* separator) {
  if (path.contains("error")) return textOf(path["error"]);
  if (!path.contains("latency_us")) return "";
  return fmt::format("{} in {:.1f} µs{}a copy runs at {:.1f} GB/s",
                     path["zero_copy"].get<bool>() ? "shares" : "copies 4 KiB", path["latency_us"].get<double>(),
                     separator, path["copy_gb_per_s"].get<double>());
}

std::string toTable(const Json& machine) {
  std::string text;
  for (const Json& device : machine["devices"]) {
    text += textOf(device["name"]) + "\n";
    for (const Json& each : device["transports"]) {
      text += fmt::format("  {:<14} {}", textOf(each["uri"]), textOf(each["backend"]));
      for (const auto& [kind, value] : each["identifiers"].items()) text += fmt::format("  {} {}", kind, textOf(value));
      for (const Json& plugin : each["plugins"]) {
        text += fmt::format("\n    {:<12} {:<24} {}", textOf(plugin["kind"]), textOf(plugin["id"]),
                            plugin["zero_copy"].get<bool>() ? "zero-copy" : "copies");
      }
      for (const Json& path : each["paths"]) {
        const std::string figures = figuresOf(path, "; ");
        text += fmt::format("\n    {:<12} {:<24} {}{}", "path to", textOf(path["to"]), textOf(path["backend"]),
                            figures.empty() ? "" : ": " + figures);
      }
      text += "\n";
    }
    text += "\n";
  }
  for (const auto& [scheme, reason] : machine["absent"].items())
    text += fmt::format("{} is absent: {}\n", scheme, textOf(reason));
  return text;
}

/// `{:?}` quotes as Graphviz does.
std::string toDot(const Json& machine) {
  std::string nodes;
  std::string edges;
  int cluster = 0;
  for (const Json& device : machine["devices"]) {
    nodes += fmt::format("  subgraph cluster{} {{\n    label = {:?};\n", cluster++, textOf(device["name"]));
    for (const Json& each : device["transports"]) {
      std::string label = textOf(each["uri"]);
      for (const Json& plugin : each["plugins"]) label += "\n" + textOf(plugin["id"]);
      nodes += fmt::format("    {:?} [label = {:?}];\n", textOf(each["uri"]), label);
      for (const Json& path : each["paths"]) {
        const std::string figures = figuresOf(path, "\n");
        edges += fmt::format("  {:?} -> {:?}{};\n", textOf(each["uri"]), textOf(path["to"]),
                             figures.empty() ? "" : fmt::format(" [label = {:?}]", figures));
      }
    }
    nodes += "  }\n";
  }
  return "digraph transports {\n  node [shape = box];\n" + nodes + edges + "}\n";
}

}  // namespace

std::string survey(SurveyFormat format, const std::string& scheme, bool measure) {
  const Json machine = describeMachine(scheme, measure);
  if (format == SurveyFormat::kJson) return machine.dump(2, ' ', false, Json::error_handler_t::replace) + "\n";
  return format == SurveyFormat::kDot ? toDot(machine) : toTable(machine);
}

}  // namespace ferrule::transport
