/// Devices by URI: `cpu://`, `opencl://PLATFORM-DEVICE`, `cuda://INDEX`. Every function is thread-safe. A scheme's
/// driver is opened when that scheme is first asked about.
#pragma once

#include <ferrule/device.hpp>
#include <ferrule/export.hpp>

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

namespace ferrule::transport {

/// A scheme's back end. Unlike an operator it is C++, links libferrule.so and needs its version.
class FERRULE_API TransportPlugin {
 public:
  virtual ~TransportPlugin() = default;
  virtual std::string scheme() const = 0;
  virtual DLDeviceType deviceType() const = 0;
  /// Lists the devices without opening them. Called once; what it throws is shown as the reason for their absence.
  virtual std::vector<TransportInfo> discover() = 0;
  /// Called once for a device.
  virtual std::unique_ptr<Device> open(const TransportInfo& info) = 0;
  /// Gives `code` with the forms added that need no device to make and suit all of this scheme's.
  virtual KernelCode compileAhead(const KernelCode& code) { return code; }
};

/// Throws if the scheme has a plugin already.
FERRULE_API void registerTransportPlugin(std::unique_ptr<TransportPlugin> plugin);

/// The schemes that have a device.
FERRULE_API std::vector<std::string> getAvailableSchemes();
FERRULE_API std::vector<TransportInfo> getAllTransports();
FERRULE_API std::vector<TransportInfo> getTransportsForScheme(const std::string& scheme);
FERRULE_API bool isValidTransportUri(const std::string& transportUri);

/// Parses alone: the scheme need not exist.
FERRULE_API std::optional<std::string> getUriScheme(const std::string& transportUri);

/// Guards a device's native context, for the libraries that share it.
FERRULE_API std::recursive_mutex& nativeContextMutex(const std::string& transportUri);

/// Guards the submission of work to a device. Never hold it while waiting for the device.
FERRULE_API std::mutex& nativeSubmissionMutex(const std::string& transportUri);

/// Throws, with the reason and the URIs that exist, where there is no such device.
FERRULE_API Device& openDevice(const std::string& transportUri);
FERRULE_API Device& openDevice(DLDevice device);
FERRULE_API Device& hostDevice();

/// Passes `code` through every plugin's `compileAhead`.
FERRULE_API KernelCode compileAhead(KernelCode code);

}  // namespace ferrule::transport

/// The entry point of a library in the `ferrule/transports` folder beside libferrule.so. The caller owns the result.
extern "C" FERRULE_API ferrule::transport::TransportPlugin* ferruleTransportPlugin();
