#include "nms_kernels.hpp"

#include "nms.kernel.h"
#include "nms_common.h"

namespace ferrule::ops {

using namespace plugin;

void declareSelection(Definition& op, const NmsArguments& nms) {
  op.require(less(max(nms.count, nms.groups), (1 << 29) + 1),
             "there may be at most 2^29 scores that compete, and as many sets of them in a batch");
  op.kernels(kNmsKernels, {.workspace = nms.groups * (8 + nms.count * 8 + nms.most * (sizeof(Box) + 8))});
  const Arg workspace = Arg::workspace();
  const Arg groups = Arg::int32(nms.groups);
  const Arg count = Arg::int32(nms.count);
  const Arg labels = Arg::int32(nms.labels);
  op.launch("nmsClear", {.grid = {ceilDiv(nms.groups, NMS_BLOCK)}, .block = {NMS_BLOCK}}, {workspace, groups});
  op.launch("nmsFilter",
            {.grid = {nms.groups * ceilDiv(nms.count, NMS_BLOCK * NMS_SCORES_PER_THREAD)}, .block = {NMS_BLOCK}},
            {nms.scores, workspace, nms.scores.type(), groups, count, labels, nms.background, nms.hasFloor ? 1 : 0,
             nms.floor});
  op.launch("nmsSelect", {.grid = {nms.groups}, .block = {NMS_BLOCK}},
            {nms.boxes, nms.anchors, workspace, nms.boxes.type(), count, labels, Arg::int32(nms.flags),
             Arg::int32(nms.groupsPerImage), Arg::int32(nms.most), nms.iouThreshold});
}

}  // namespace ferrule::ops
