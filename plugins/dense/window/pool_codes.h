#pragma once

/// Before opset 19, ONNX Runtime counts the whole of a window that is larger than the padded image.
enum PoolCode { kMaxPool, kAveragePool, kEarlyAveragePool, kLpPool };
