/// The process-wide table of shared resources, and the services through which plugins reach it.
#pragma once

#include <ferrule/abi.h>

#include <ferrule/shared_object.hpp>

#include <cstdint>
#include <mutex>
#include <optional>
#include <set>
#include <string>

namespace ferrule::detail {

/// `code` is the library that implements `resource`. It stays mapped until the clone is released.
FerruleResource* acquireResource(const char* key, const FerruleResource* resource,
                                 const std::optional<SharedObject>& code);

/// Gives what the clone's `release` returned, or 0 while it has other users.
int32_t releaseResource(const char* key);

/// What one library or instance is lent. Its destructor releases the resources that its user did not.
class HostServices : public FerruleHost {
 public:
  explicit HostServices(const SharedObject* code);
  ~HostServices();
  HostServices(const HostServices&) = delete;
  HostServices& operator=(const HostServices&) = delete;

 private:
  FerruleResource* acquire(const char* key, const FerruleResource* resource) const;
  int32_t release(const char* key) const;

  std::optional<SharedObject> code_;
  mutable std::multiset<std::string> held_;
};

}  // namespace ferrule::detail
