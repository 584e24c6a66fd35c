#pragma once

/// Marks what Ferrule's shared libraries export; all else is hidden.
#define FERRULE_API __attribute__((visibility("default")))
