#include <ferrule/plugin.hpp>

#include "deform_attention/deform_attention.hpp"
#include "deform_attention/weighted_grid_sample.hpp"
#include "deform_conv/deform_conv.hpp"
#include "grid_sample/grid_sample.hpp"
#include "letterbox/letterbox.hpp"
#include "nms/batched_nms.hpp"
#include "nms/efficient_nms.hpp"
#include "nms/nms.hpp"
#include "roi_align/roi_align.hpp"

FERRULE_PLUGIN_LIBRARY(ferrule::ops::GridSample, ferrule::ops::GridSampler, ferrule::ops::Letterbox,
                       ferrule::ops::NonMaxSuppression, ferrule::ops::EfficientNms, ferrule::ops::RoiAlign,
                       ferrule::ops::RoiAlign10, ferrule::ops::TensorRtRoiAlign, ferrule::ops::MmcvRoiAlign,
                       ferrule::ops::DeformConv, ferrule::ops::TensorRtDeformConv, ferrule::ops::MmcvDeformConv,
                       ferrule::ops::TensorRtDeformAttention, ferrule::ops::MmcvDeformAttention,
                       ferrule::ops::WeightedGridSample, ferrule::ops::BatchedNms)
