#pragma once

/// In the order of Pad's field `mode`.
enum PadMode { kPadConstant, kPadReflect, kPadEdge, kPadWrap };
