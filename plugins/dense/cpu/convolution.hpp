/// The CPU's convolutions. They write channels last, and but for the direct one they read channels last too.
#pragma once

#include <ferrule/plugin/call.hpp>

#include "cpu/epilogue.hpp"
#include "cpu/filters.hpp"
#include "cpu/images.hpp"

namespace ferrule::dense {

struct ConvolutionWork {
  Images x;
  Images y;
  Images residual;  ///< Shaped as `y`, and perhaps the same memory.
  Sliding rows;
  Sliding columns;
  const PackedFilters& filters;
  const Epilogue& epilogue;
  int64_t scratchBytes = 0;  ///< What the workspace has for each worker: a multiple of 64.
};

/// The most filters that a kernel takes at once.
inline constexpr int64_t kMostPanel = 64;

/// A planar input with no more channels is read as it lies.
inline constexpr int64_t kFewChannels = 4;
inline constexpr int64_t kMostPlanarTaps = 11;

/// What a worker of a direct convolution needs: it copies the input of some output rows, with its padding, and notes
/// where each output's window starts. `Number` is a formula or an integer.
template <class Number>
Number directScratchFor(Number inputs, Number outputPixels, Number taps) {
  return (4 * inputs + outputPixels * (8 + 4 * kMostPanel) + 16 * taps + 447) / 64 * 64;
}

/// It takes as many more rows at once as fit into this, which stays in the second cache.
inline constexpr int64_t kDirectScratch = 384 << 10;

/// The `spread` that suits this processor.
int64_t spreadFor(const FilterShape& shape);

inline PackedFilters packForDirect(const FilterShape& shape, const float* weights, const float* bias) {
  PackedFilters filters(shape, PackedFilters::kByTap, shape.channels % 2 == 0 ? spreadFor(shape) : 1, bias);
  filters.pack(weights);
  return filters;
}

void convolveDirectly(const plugin::Call& call, const ConvolutionWork& work);

/// Whether `convolveDepthwise` takes groups of so many channels and filters.
constexpr bool isNearlyDepthwise(int64_t groups, int64_t channels, int64_t filters) {
  return groups > 1 && channels == filters && channels < kBlock && kBlock % channels == 0;
}

/// Its filters are packed by tap as one group, with a spread of 1.
void convolveDepthwise(const plugin::Call& call, const ConvolutionWork& work);

/// Whether the direct convolution leaves the work to `convolveRowsOfPlanes`.
bool suitsPlanar(const ConvolutionWork& work);

/// These make some rows of the output, on the calling thread.
void convolveRowsOfPlanes(const ConvolutionWork& work, Share rows);
void convolveRowsDirectly(const ConvolutionWork& work, Share rows, std::byte* scratch);
void convolveRowsDepthwise(const ConvolutionWork& work, Share rows);

inline constexpr int64_t kMostTiles = 54;

/// How many tiles a worker takes through all of Winograd's steps at once, at most. Weights that do
/// not stay in the cache are read once for each such group.
constexpr int64_t winogradTiles(int64_t channels, int64_t filters) {
  return channels * filters <= 3072 ? 24 : kMostTiles;
}

constexpr int64_t winogradScratch(int64_t channels, int64_t filters) {
  return 4 * 36 * (winogradTiles(channels, filters) * (wholeBlocks(channels) + kMostPanel) + 2 * kBlock);
}

/// `filters` are 3×3, and packed by channel. The result has a tap for each of the transform's planes.
PackedFilters transformForWinograd(const PackedFilters& filters, int64_t stride);

/// For such filters at stride 1, or at stride 2 with whole blocks of channels and no dilation. `transformed` may be
/// absent at stride 1 with a spread of 1. A tile with a result that is not finite is computed again directly, so that a
/// NaN spoils only the outputs whose windows hold it.
void convolveByWinograd(const plugin::Call& call, const ConvolutionWork& work, const PackedFilters& transformed);

}  // namespace ferrule::dense
