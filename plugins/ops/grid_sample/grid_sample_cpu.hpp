#pragma once

#include <ferrule/plugin/call.hpp>

#include <cstdint>

#include "grid_sample_common.h"

namespace ferrule::ops {

/// The workspace of one worker.
int64_t gridSampleScratchBytes();

void gridSampleOnCpu(const plugin::Call& call, const Sampling& how);

/// The bytes of a pixel in the copy that `sampleRoughFrames` makes, after the workers' parts of the workspace.
inline constexpr int64_t kFramePixelBytes = 16;

/// Takes linear samples of float32 frames of three channels, if neighbouring points read different rows and there are
/// at least half as many as pixels. Otherwise, or if a result may be wrong for a pixel that is not finite, it gives
/// false.
bool sampleRoughFrames(const plugin::Call& call, const Sampling& how);

/// For float32 images of two dimensions. It needs no workspace.
void gridSampleWithChannelsLast(const plugin::Call& call, const Sampling& how);

}  // namespace ferrule::ops
