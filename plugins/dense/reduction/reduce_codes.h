#pragma once

/// Those from kReduceL2 on are for floats alone.
enum ReduceCode {
  kReduceSum,
  kReduceMean,
  kReduceMax,
  kReduceMin,
  kReduceProd,
  kReduceL1,
  kReduceSumSquare,
  kReduceL2,
  kReduceLp,
  kReduceLogSum,
  kReduceLogSumExp
};
