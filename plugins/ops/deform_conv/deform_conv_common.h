/// The shapes of the deformable convolution's launches.
#pragma once

#define CONV_BLOCK 256
#define CONV_TILE_PIXELS 64
#define CONV_TILE_FILTERS 128
#define CONV_TILE_CHANNELS 16

/// A group with no more filters than this would leave most of a tile empty.
#define CONV_MOST_DIRECT_FILTERS 16
