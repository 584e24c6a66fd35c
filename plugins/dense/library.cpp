#include "elementwise.hpp"
#include "layout.hpp"
#include "reduction.hpp"
#include "window.hpp"

using namespace ferrule::portable;

FERRULE_PLUGIN_LIBRARY(Arithmetic<'+'>, Arithmetic<'-'>, Arithmetic<'*'>, Arithmetic<'/'>, BatchNormalization, Clip,
                       Concat, Conv, Dropout, Flatten, Gemm, GlobalPool<false>, GlobalPool<true>, HardSigmoid,
                       HardSwish, Identity, LeakyRelu, MatMul, Pool<false>, Pool<true>, ReduceMean, Relu, Reshape,
                       Sigmoid, Softmax<false, false>, Softmax<true, false>, Softmax<false, true>, Softmax<true, true>,
                       Squeeze<false>, Squeeze<true>, Tanh, Transpose)
