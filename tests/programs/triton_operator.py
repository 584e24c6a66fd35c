"""Builds double.fer, with a Triton kernel for an H100 and a portable one for this CPU."""

import onnx.parser
import triton
import triton.language as tl

import ferrule
from ferrule.define import Floats, Kernels, Triton, ceil_div, empty_like, operator, tactic


@Triton
@triton.jit
def fast(x, y, factor, count, block: tl.constexpr):
    offsets = tl.program_id(0) * block + tl.arange(0, block)
    tl.store(y + offsets, tl.load(x + offsets, offsets < count) * factor, offsets < count)


anywhere = Kernels("""
KERNEL twice(const GLOBAL void* x, GLOBAL void* y, int type, Int64 count) {
  if (globalIndex(0) < count) storeFloat(y, globalIndex(0), type, 2 * loadFloat(x, globalIndex(0), type));
}""")


@operator("test::Double")
def double(x: Floats) -> Floats:
    y = empty_like(x)
    fast[ceil_div(x.size, 1024)](x, y, 2.0, x.size, block=1024)
    tactic("portable")
    anywhere.twice[ceil_div(x.size, 256), 256](x, y, x.type_code, x.size)
    return y


graph = '<ir_version: 8, opset_import: ["": 17, "test": 1]> g (float16[N] x) => (float16[N] y) { y = test.Double(x) }'
ferrule.build(onnx.parser.parse_model(graph), ["nvidia/h100", "nvidia/t4", "host"]).save("double.fer")
