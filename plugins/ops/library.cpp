#include <ferrule/plugin.hpp>

#include "letterbox/letterbox.hpp"
#include "nms/nms.hpp"

FERRULE_PLUGIN_LIBRARY(ferrule::ops::Letterbox, ferrule::ops::NonMaxSuppression)
