/// The transport registry, which ferrule.transport presents.
#include <nanobind/stl/pair.h>
#include <ferrule/shared_tensor.hpp>
#include <ferrule/transport.hpp>

#include "arguments.hpp"
#include "arrays.hpp"
#include "bindings.hpp"

namespace ferrule::python {
namespace {

using namespace nb::literals;
using namespace transport;

struct NativeContext {
  std::shared_ptr<void> handle;
};

void bindTypes(nb::module_& module) {
  nb::enum_<NativeHandleType>(module, "NativeHandleType")
      .value("CUDA_DEVICE", NativeHandleType::CudaDevice)
      .value("CUDA_CONTEXT", NativeHandleType::CudaContext)
      .value("OPENCL_DEVICE", NativeHandleType::OpenCLDevice)
      .value("OPENCL_CONTEXT", NativeHandleType::OpenCLContext)
      .value("VULKAN_PHYSICAL_DEVICE", NativeHandleType::VulkanPhysicalDevice)
      .value("VULKAN_DEVICE", NativeHandleType::VulkanDevice)
      .value("OTHER", NativeHandleType::Other);
  nb::enum_<PluginKind>(module, "PluginKind")
      .value("OPERATOR", PluginKind::Operator)
      .value("DELEGATE", PluginKind::Delegate)
      .value("DECODER", PluginKind::Decoder)
      .value("ENCODER", PluginKind::Encoder)
      .value("OTHER", PluginKind::Other);
  nb::class_<TransportInfo>(module, "TransportInfo")
      .def_ro("uri", &TransportInfo::uri)
      .def_ro("scheme", &TransportInfo::scheme)
      .def_ro("name", &TransportInfo::name)
      .def("__repr__", [](const TransportInfo& info) { return "<" + info.uri + " " + info.name + ">"; });
  nb::class_<PluginSupport>(module, "PluginSupport")
      .def_ro("plugin_id", &PluginSupport::pluginId)
      .def_ro("kind", &PluginSupport::kind)
      .def_ro("description", &PluginSupport::description)
      .def_ro("is_zero_copy", &PluginSupport::isZeroCopy);
  nb::class_<NativeContext>(module, "NativeContext", "Keeps a native handle alive.")
      .def_prop_ro("handle",
                   [](const NativeContext& context) { return reinterpret_cast<uintptr_t>(context.handle.get()); });
}

/// Anything may open a driver, or wait for a context's mutex.
void bindRegistry(nb::module_& module) {
  const auto def = [&](const char* name, auto function, const auto&... args) {
    module.def(name, function, args..., nb::call_guard<GilReleased>());
  };
  def("load_transport_plugin", loadTransportPlugin, "library"_a);
  def("get_available_schemes", getAvailableSchemes);
  def("get_absent_schemes", getAbsentSchemes);
  def("get_all_transports", getAllTransports);
  def("get_transports_for_scheme", getTransportsForScheme, "scheme"_a, "target_interop_scheme"_a = "");
  def("is_valid_transport_uri", isValidTransportUri, "uri"_a);
  def("get_uri_scheme", getUriScheme, "uri"_a);
  def("is_same_physical_device", isSamePhysicalDevice, "uri1"_a, "uri2"_a);
  def("get_transport_uris_for_device", getTransportUrisForDevice, "uri"_a);
  def(
      "identify_device",
      [](uintptr_t handle, NativeHandleType type) { return identifyDevice(pointerOf(handle), type); }, "handle"_a,
      "type"_a);
  def("declare_support_for_uri", declareSupportForUri, "plugin_id"_a, "uri"_a, "description"_a = "",
      "is_zero_copy"_a = true, "kind"_a = PluginKind::Other);
  def("get_plugin_support_for_uri", getPluginSupportForUri, "uri"_a);
  def("get_plugins_supporting_uri", getPluginsSupportingUri, "uri"_a);
  def("get_plugin_description", getPluginDescription, "plugin_id"_a);
  def("is_zero_copy_support", isZeroCopySupport, "uri"_a, "plugin_id"_a);
  def("get_backend_for_uri", getBackendForUri, "uri"_a);
  def("get_interop_paths", getInteropPaths, "uri"_a);
  def(
      "create_native_context",
      [](const std::string& uri, NativeHandleType type) { return NativeContext{createNativeContext(uri, type)}; },
      "uri"_a, "type"_a);
  def("clear_native_context", clearNativeContext, "uri"_a, "type"_a);
  def("bytes_copied", bytesCopied);
  def("send_tensor", sendTensor);
}

}  // namespace

void bindTransports(nb::module_& module) {
  bindTypes(module);
  bindRegistry(module);
  module.def(
      "set_native_context",
      [](const std::string& uri, NativeHandleType type, uintptr_t handle, nb::handle release) {
        const auto done = release.is_none() ? nullptr : callbackOf(release);
        withoutGil([&] {
          setNativeContext(uri, type, {pointerOf(handle), [done](void* /*handle*/) { done ? done() : void(); }});
        });
      },
      "uri"_a, "type"_a, "handle"_a, "release"_a = nb::none());
  module.def("receive_tensor",
             [](int socket) { return noticingSharedMemory(withoutGil([&] { return receiveTensor(socket); })); });
  module.def("export_shared", [](const Tensor& tensor) {
    const SharedTensor shared = withoutGil([&] { return exportShared(tensor); });
    return nb::make_tuple(shared.descriptor, nb::bytes(shared.layout.data(), shared.layout.size()));
  });
  module.def("import_shared", [](int descriptor, const nb::bytes& layout) {
    return importShared(descriptor, {layout.c_str(), layout.size()});
  });
}

}  // namespace ferrule::python
