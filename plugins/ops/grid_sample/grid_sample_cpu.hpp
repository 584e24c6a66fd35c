#pragma once

#include <ferrule/plugin/call.hpp>

#include <cstdint>

#include "grid_sample_common.h"

namespace ferrule::ops {

/// The workspace of one worker.
int64_t gridSampleScratchBytes();

void gridSampleOnCpu(const plugin::Call& call, const Sampling& how);

/// For float32 images of two dimensions. It needs no workspace.
void gridSampleWithChannelsLast(const plugin::Call& call, const Sampling& how);

}  // namespace ferrule::ops
