/// The report of `ferrule transports`. Link `Ferrule::io`.
#pragma once

#include <ferrule/export.hpp>

#include <cstdint>
#include <string>

namespace ferrule::transport {

enum class SurveyFormat : uint8_t { kTable, kJson, kDot };

/// Each physical device with its URIs, identifiers, back ends, plugins and interop paths, and why a scheme is absent.
/// `scheme`, unless empty, keeps only its URIs. With `measure`, each path is timed.
FERRULE_API std::string survey(SurveyFormat format, const std::string& scheme = "", bool measure = false);

}  // namespace ferrule::transport
