/// Devices by URI, their physical identity, who can use them, and the ways between them: see docs/transports.md.
///
/// Every function is thread-safe. A scheme's driver is opened when that scheme is first asked about. For a malformed or
/// unknown URI, a query gives an empty result, and the other calls throw an `Error` that lists the URIs that exist.
#pragma once

#include <ferrule/device.hpp>
#include <ferrule/export.hpp>

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <utility>
#include <vector>

namespace ferrule::transport {

/// A handle is the API's own value as a pointer: a CUdevice's number, a CUcontext, a cl_device_id, and so on.
enum class NativeHandleType : uint8_t {
  CudaDevice,
  CudaContext,
  OpenCLDevice,
  OpenCLContext,
  VulkanPhysicalDevice,
  VulkanDevice,
  Other,  ///< The context of a transport of your own.
};

enum class PluginKind : uint8_t { Operator, Delegate, Decoder, Encoder, Other };

struct PluginSupport {
  std::string pluginId;
  PluginKind kind = PluginKind::Other;
  std::string description;
  bool isZeroCopy = true;

  bool operator==(const PluginSupport&) const = default;
};

/// A scheme's back end. Unlike an operator it is C++, links libferrule.so and needs its version.
class FERRULE_API TransportPlugin {
 public:
  virtual ~TransportPlugin() = default;
  virtual std::string scheme() const = 0;
  virtual DLDeviceType deviceType() const = 0;

  /// Declares the back end's name and its interop paths, when it is registered. It must not open the driver.
  virtual void declare() const {}

  /// Lists the devices without opening them. Called once; what it throws is shown as the reason for their absence.
  virtual std::vector<TransportInfo> discover() = 0;

  /// The type of the context that its devices work in, if they have one.
  virtual std::optional<NativeHandleType> contextType() const { return std::nullopt; }

  /// Null for a type that is not this transport's.
  virtual std::shared_ptr<void> createNativeHandle(const TransportInfo& /*info*/, NativeHandleType /*type*/) {
    return nullptr;
  }

  /// Throws if `context`, which may be the application's, is not one of this device.
  virtual std::shared_ptr<Device> open(const TransportInfo& info, const std::shared_ptr<void>& context) = 0;

  /// Whether `identify` takes handles of this type. It must not open the driver.
  virtual bool identifies(NativeHandleType /*type*/) const { return false; }
  /// The handle's device, as its position in what `discover` gave.
  virtual std::optional<size_t> identify(void* /*handle*/, NativeHandleType /*type*/) { return std::nullopt; }

  // The rest need no device, and must not open the driver. An empty architecture is any of this scheme's.

  /// Whether some form of `module` is for a device of that architecture.
  virtual bool accepts(const FerruleModule& /*module*/, const std::string& /*architecture*/) const { return false; }
  /// Whether a device of that architecture runs what was built for another, perhaps by compiling it again.
  virtual bool runs(const std::string& /*architecture*/, const std::string& /*builtFor*/) const { return false; }
  /// Gives `code` with the forms added that can be made for that architecture.
  virtual KernelCode compileAhead(const KernelCode& code, const std::string& /*architecture*/) { return code; }
};

// ------------------------------------------------------------------------------------------------------ Discovery

/// Throws if the scheme has a plugin already.
FERRULE_API void registerTransportPlugin(std::unique_ptr<TransportPlugin> plugin);
/// Registers what a library's `ferruleTransportPlugin` gives. The library is never unloaded.
FERRULE_API void loadTransportPlugin(const std::filesystem::path& library);

/// Throws if the scheme has no plugin. It opens no driver.
FERRULE_API TransportPlugin& getTransportPlugin(const std::string& scheme);

/// The schemes that have a device.
FERRULE_API std::vector<std::string> getAvailableSchemes();
/// For each scheme that has none, why.
FERRULE_API std::map<std::string, std::string> getAbsentSchemes();
FERRULE_API std::vector<TransportInfo> getAllTransports();
/// With `targetInteropScheme`, only those that have an interop path to a device of it.
FERRULE_API std::vector<TransportInfo> getTransportsForScheme(const std::string& scheme,
                                                              const std::string& targetInteropScheme = "");
FERRULE_API bool isValidTransportUri(const std::string& transportUri);
/// Parses alone: the scheme need not exist.
FERRULE_API std::optional<std::string> getUriScheme(const std::string& transportUri);

// ------------------------------------------------------------------------------------------------------- Identity

/// Compares the strongest identifier that both have: UUID, PCI address, LUID, then vendor and device id. A mismatch
/// there is final. The last decides only if no scheme has two devices with those ids.
FERRULE_API bool isSamePhysicalDevice(const std::string& uri1, const std::string& uri2);
/// With `anyUri` itself.
FERRULE_API std::vector<std::string> getTransportUrisForDevice(const std::string& anyUri);
/// The URI of a live native handle's device.
FERRULE_API std::optional<std::string> identifyDevice(void* handle, NativeHandleType type);

// ------------------------------------------------------------------------------------------ Plugins and interop

/// `transportUri` may be "SCHEME://*", and need not exist, so that declaring opens no driver; it must be well-formed.
/// A later declaration for the same id, kind and URI replaces an earlier one.
FERRULE_API void declareSupportForUri(const std::string& pluginId, const std::string& transportUri,
                                      const std::string& pluginDescription = "", bool isZeroCopy = true,
                                      PluginKind kind = PluginKind::Other);
/// What was declared above, and the creators of the global plugin registry that name the URI. Sorted by id and kind.
FERRULE_API std::vector<PluginSupport> getPluginSupportForUri(const std::string& uri);
FERRULE_API std::vector<std::string> getPluginsSupportingUri(const std::string& uri);
FERRULE_API std::string getPluginDescription(const std::string& pluginId);
FERRULE_API bool isZeroCopySupport(const std::string& uri, const std::string& pluginId);

FERRULE_API void declareBackendHandlesScheme(const std::string& backendName, const std::string& scheme);
FERRULE_API std::optional<std::string> getBackendForUri(const std::string& transportUri);

/// Declares a path in both directions. Memory is shared only along declared paths. Each back end's declaration stands
/// beside those of others for the same schemes.
FERRULE_API void declareSchemeInterop(const std::string& backendName, const std::string& sourceScheme,
                                      const std::string& targetScheme, bool requiresSameDevice);
/// Pairs of a target URI and a back end's name.
FERRULE_API std::vector<std::pair<std::string, std::string>> getInteropPaths(const std::string& sourceUri);

// ------------------------------------------------------------------------------------------------ Native contexts

/// The process's one handle of that type for the device: the one that was set or made before, else a new one.
FERRULE_API std::shared_ptr<void> createNativeContext(const std::string& transportUri, NativeHandleType type);
/// Hands over the application's own. Tensors and engines that are made from now on live in it; earlier ones keep
/// theirs.
FERRULE_API void setNativeContext(const std::string& transportUri, NativeHandleType type, std::shared_ptr<void> handle);
/// Forgets the handle. It is released when the last tensor or engine in it is gone.
FERRULE_API void clearNativeContext(const std::string& transportUri, NativeHandleType type);

/// Guards a device's native context, for the libraries that share it.
FERRULE_API std::recursive_mutex& nativeContextMutex(const std::string& transportUri);
/// Guards the submission of work to a device. Never hold it while waiting for the device.
FERRULE_API std::mutex& nativeSubmissionMutex(const std::string& transportUri);

// -------------------------------------------------------------------------------------------------------- Devices

FERRULE_API std::shared_ptr<Device> openDevice(const std::string& transportUri);
FERRULE_API std::shared_ptr<Device> openDevice(DLDevice device);
FERRULE_API Device& hostDevice();
/// The device that runs an engine for `uri`: the CPU for "host" and for any URI of the host's memory.
FERRULE_API std::shared_ptr<Device> openTarget(const std::string& uri);

/// The bytes of tensors that Ferrule has copied in this process, within a device or between two.
FERRULE_API uint64_t bytesCopied();

}  // namespace ferrule::transport

/// A transport library's entry point. The caller owns the result.
extern "C" FERRULE_API ferrule::transport::TransportPlugin* ferruleTransportPlugin();
