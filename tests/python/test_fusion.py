"""What the builder makes of convolutional networks on the CPU. The right values are ONNX Runtime's, unoptimized."""

import pickle
import random

import numpy as np
import pytest
from fusions import assert_agrees, network, noise, operators_of, steps_in_engine, steps_of
from support import model, steps_in

import ferrule

NUMBERS = {"zero": 0.0, "half": 0.5, "one": 1.0, "root": 2**0.5, "three": 3.0, "six": 6.0}
ACTIVATIONS = {
    "Relu": "y = Relu(t)",
    "Relu6": "y = Clip(t, zero, six)",
    "LeakyRelu": "y = LeakyRelu<alpha = 0.1>(t)",
    "Sigmoid": "y = Sigmoid(t)",
    "SiLU": "s = Sigmoid(t)  y = Mul(t, s)",
    "HardSwish": "y = HardSwish(t)",
    "PyTorch's old HardSwish": "s = HardSigmoid<alpha = 0.16666667>(t)  y = Mul(s, t)",
    "Paddle's HardSwish": "a = Add(t, three)  c = Clip(a, zero, six)  m = Mul(t, c)  y = Div(m, six)",
    "Gelu": "y = Gelu(t)",
    "PyTorch's old GELU": "d = Div(t, root)  e = Erf(d)  a = Add(e, one)  m = Mul(t, a)  y = Mul(m, half)",
    "GELU by tanh": 'y = Gelu<approximate = "tanh">(t)',
    "GPT-2's GELU": """c = Pow(t, three)  d = Mul(c, half)  a = Add(t, d)  m = Mul(a, root)  h = Tanh(m)
        g = Add(h, one)  k = Mul(t, half)  y = Mul(k, g)""",
    "Keras's GELU": "h = Mul(half, t)  d = Div(t, root)  e = Erf(d)  a = Add(one, e)  y = Mul(h, a)",
    "an affine map after it": "r = Relu(t)  m = Mul(r, half)  y = Sub(m, three)",
    "a residual before it": "a = Add(x, t)  y = Relu(a)",
    "a residual after it": "r = HardSwish(t)  y = Add(r, x)",
}


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_an_activation_becomes_an_epilogue(name):
    nodes = f"t = Conv<pads = [1, 1, 1, 1]>(x, w, b)  {ACTIVATIONS[name]}"
    assert operators_of(network(nodes, (2, 20, 9, 11), w=(20, 20, 3, 3), b=(20,), **NUMBERS)) == ["FusedConv"]


@pytest.mark.parametrize(
    "nodes",
    [
        "s = Sigmoid(t)  y = Mul(x, s)",
        "s = Sigmoid(t)  r = Relu(t)  y = Mul(r, s)",
        "a = Add(t, one)  s = Sigmoid(t)  y = Mul(a, s)",
        "s = Sigmoid(t)  m = Mul(t, s)  y = Add(m, s)",
        "r = Relu(t)  a = Add(r, one)  y = Div(six, a)",
        "p = GlobalAveragePool(x)  a = Add(t, p)  y = Relu(a)",
        "a = Add(t, t)  y = Relu(a)",
    ],
)
def test_what_only_resembles_an_epilogue_keeps_its_meaning(nodes):
    assert "delegate" not in operators_of(
        network(f"t = Conv(x, w)  {nodes}", (2, 20, 9, 11), w=(20, 20, 1, 1), **NUMBERS)
    )


def test_padding_normalization_and_scales_fold_into_a_convolution():
    nodes = """p = Pad(x, pads)  t = Conv<strides = [2, 2]>(p, w)  n = BatchNormalization(t, a, b, a, v)
               m = Mul(n, s)  y = Sub(m, s)"""
    constants = {
        "pads": [0, 0, 0, 1, 0, 0, 1, 2],
        "w": (6, 5, 3, 3),
        "a": (6,),
        "b": [0.5] * 6,
        "v": [2.0] * 6,
        "s": (6, 1, 1),
    }
    assert operators_of(network(nodes, (1, 5, 8, 9), **constants)) == ["Conv"]


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_other_padding_stays(mode):
    nodes = f't = Conv(x, w)  p = Pad<mode = "{mode}">(t, pads, one)  y = Conv(p, w)'
    assert "Pad" in operators_of(
        network(nodes, (2, 5, 8, 9), pads=[0, 0, 2, 1, 0, 0, 0, 3], w=(5, 5, 1, 1), one=1.0), fallback=False
    )


@pytest.mark.parametrize(
    ("attributes", "weights", "shape", "tactic"),
    [
        ("pads = [1, 1, 1, 1]", (64, 64, 3, 3), (1, 64, 40, 40), "winograd"),
        ("pads = [2, 2, 2, 2], dilations = [2, 2]", (64, 64, 3, 3), (1, 64, 41, 39), "winograd"),
        ("pads = [1, 1, 1, 1]", (200, 136, 3, 3), (1, 136, 8, 8), "lean_winograd"),
        ("pads = [1, 1, 1, 1]", (200, 136, 3, 3), (3, 136, 21, 30), "winograd"),
        ("pads = [1, 1, 1, 1]", (64, 64, 3, 3), (1, 64, 1, 9), "direct"),
        ("pads = [1, 1, 1, 1], strides = [2, 2]", (128, 128, 3, 3), (1, 128, 47, 48), "strided_winograd"),
        ("pads = [2, 2, 2, 2], group = 40", (40, 1, 5, 5), (1, 40, 15, 17), "depthwise"),
        ("pads = [1, 1, 1, 1], group = 5", (40, 8, 3, 3), (1, 40, 15, 17), "depthwise"),
        ("pads = [3, 3, 3, 3], strides = [2, 2]", (24, 3, 7, 7), (1, 3, 50, 70), "direct"),
        ("strides = [1, 1]", (20, 900, 1, 1), (1, 900, 5, 9), "direct"),
    ],
)
def test_each_tactic_keeps_a_nan_or_an_infinity_to_its_windows(
    attributes, weights, shape, tactic, each_instruction_set
):
    proto = network(f"y = Conv<{attributes}>(x, w)", shape, w=weights)
    x = noise(*shape)
    x[0, 1, 0, 7], x[0, 2, -1, 1] = np.nan, np.inf
    for _ in each_instruction_set():
        assert tactic in [chosen for _, chosen in steps_of(proto, x)]


def test_without_a_shape_or_the_device_a_tactic_is_chosen_by_its_cost():
    proto = network("y = Conv<pads = [1, 1, 1, 1]>(x, w)", ("N", 64, "H", "W"), w=(64, 64, 3, 3))

    def tactics(**options):
        return {tactic for _, tactic in steps_in_engine(ferrule.build(proto, **options))}

    assert "winograd" in tactics()
    assert "winograd" in tactics(target="raspberry-pi/5", shapes={"x": (1, 64, 32, 32)})
    assert "direct" in tactics(target="raspberry-pi/5", shapes={"x": (1, 64, 1, 1)})


def stack_of(source):
    """Convolutions that feed each other, none of which Winograd's suits."""
    nodes, constants, channels, x = [], {}, source.choice([3, 16, 20]), "x"
    shape = "N", channels, "H", "W"
    for i in range(source.randint(2, 7)):
        group = source.choice([1, 1, channels, 2 - channels % 2])
        side = source.choice([1, 1, 2, 5] if group == 1 else [3, 3, 5])
        filters = channels if group > 1 else source.choice([8, 18, 24, 40])
        stride, dilation = source.choice([1, 1, 1, 1, 2, 3]), source.choice([1, 1, 2])
        pads = [source.randint(side // 2 * dilation, side * dilation) for _ in range(4)]
        window = f"strides = [{stride}, 1], dilations = [{dilation}, 1], pads = {pads}"
        constants |= {f"w{i}": (filters, channels // group, side, side), f"b{i}": (filters,)}
        nodes.append(f"c{i} = Conv<group = {group}, {window}>({x}, w{i}, b{i})")
        nodes.append(f"a{i} = {source.choice(['Relu', 'HardSwish', 'Identity'])}(c{i})")
        channels, x = filters, f"a{i}"
    return network(f"{'  '.join(nodes)}  y = Identity({x})", shape, **constants), shape[1]


@pytest.mark.parametrize("seed", [*range(25), *(pytest.param(seed, marks=pytest.mark.long) for seed in range(25, 500))])
def test_a_chain_of_convolutions_takes_any_size(seed):
    source = random.Random(seed)
    proto, channels = stack_of(source)
    large = 1, channels, 300, 400
    engine = ferrule.build(proto, shapes={"x": ((1, channels, 1, 1), large, (3, channels, 300, 400))}, threads=3)
    assert "ConvChain" in str(steps_in(engine))
    for batch, height, width in (1, 1, 1), (3, 2, 9), (2, source.randint(3, 300), 20), (1, 20, source.randint(60, 400)):
        assert_agrees(engine, proto, noise(batch, channels, height, width))


def test_an_inverted_residual_block_is_one_step_that_can_be_saved_again():
    nodes = """first = Conv(x, w)  e = Conv(first, wide)  r = Relu(e)
               d = Conv<group = 96, pads = [1, 1, 1, 1]>(r, each)  s = Relu(d)
               p = Conv(s, narrow)  y = Add(p, first)"""
    proto = network(
        nodes, (2, 16, 40, 50), w=(16, 16, 1, 1), wide=(96, 16, 1, 1), each=(96, 1, 3, 3), narrow=(16, 96, 1, 1)
    )
    assert operators_of(proto) == ["Conv", "ConvChain"]
    saved = bytes(ferrule.build(proto))
    assert bytes(pickle.loads(pickle.dumps(ferrule.load(saved)))) == saved


@pytest.mark.parametrize(
    ("attributes", "scales", "is_fused"),
    [
        ('coordinate_transformation_mode = "asymmetric", nearest_mode = "floor"', [1.0, 1, 2, 2], True),
        ('mode = "nearest"', [1.0, 1, 2, 2], True),
        ('nearest_mode = "floor"', [1.0, 1, 2, 2], False),
        ('coordinate_transformation_mode = "asymmetric", nearest_mode = "round_prefer_ceil"', [1.0, 1, 2, 2], False),
        ('mode = "linear"', [1.0, 1, 2, 2], False),
        ('mode = "nearest"', [1.0, 1, 2.1, 2.1], False),
    ],
)
@pytest.mark.parametrize("width", [2, 14])
def test_a_sum_upsamples_as_it_reads(attributes, scales, is_fused, width):
    nodes = f"""small = Conv<strides = [2, 2]>(x, w)  up = Resize<{attributes}>(small, "", scales)
                a = Add(up, x)  y = Relu(a)"""
    assert (
        "Resize" not in operators_of(network(nodes, (2, 37, 10, width), w=(37, 37, 1, 1), scales=scales))
    ) == is_fused


@pytest.mark.parametrize("window", ["kernel_shape = [2, 2]", "kernel_shape = [4, 4], pads = [1, 1, 1, 1]"])
def test_a_transposed_convolution_becomes_a_plain_one(window):
    side = int(window[16])
    nodes = f"t = ConvTranspose<strides = [2, 2], {window}>(x, w, b)  r = Relu(t)  c = Conv(r, last)  y = Sigmoid(c)"
    operators = operators_of(network(nodes, (2, 9, 7, 10), w=(9, 12, side, side), b=(12,), last=(2, 12, 1, 1)))
    assert operators[0] == "FusedConv"
    # The narrow convolution comes first, where there is nothing to crop.
    assert operators.index("DepthToSpace") == (2 if side == 2 else 1)


SPECIALS = {
    "GridSample": ("t = GridSample(a, grid)", {"grid": (2, 8, 9, 2)}),
    "cubic GridSample": (
        't = GridSample<mode = "cubic", padding_mode = "reflection">(a, grid)',
        {"grid": (2, 8, 9, 2)},
    ),
    "nearest GridSample": (
        't = GridSample<mode = "nearest", padding_mode = "border">(a, grid)',
        {"grid": (2, 8, 9, 2)},
    ),
    "RoiAlign": (
        "t = RoiAlign<output_height = 3, output_width = 5>(a, boxes, images)",
        {"boxes": [[0.5, 1, 9, 7], [3, 2, 12, 4.5]], "images": [1, 0]},
    ),
    "DeformConv": ("t = DeformConv(a, filters, offsets)", {"filters": (70, 70, 3, 3), "offsets": (2, 18, 7, 9)}),
}


@pytest.mark.parametrize("name", SPECIALS)
def test_the_sampling_operators_keep_the_layout_of_the_convolutions_round_them(name, each_instruction_set):
    node, constants = SPECIALS[name]
    proto = network(f"a = Conv(x, w)  {node}  y = Conv(t, w)", (2, 70, 9, 11), w=(70, 70, 1, 1), **constants)
    for _ in each_instruction_set():
        assert [step for step, _ in steps_of(proto)] == ["Identity", "Conv", name.split()[-1], "Conv", "Identity"]


def test_a_first_convolution_reads_a_letterbox_as_it_is_written():
    graph = """(uint8[1, 50, 70, 3] x) => (float[?, ?, ?, ?] y) {
        boxed = ferrule.Letterbox<height = 64, width = 64>(x)  y = Conv<strides = [2, 2]>(boxed, w) }"""
    steps = steps_in_engine(ferrule.build(model(graph, w=noise(16, 3, 3, 3))))
    assert [name for name, _ in steps] == ["Letterbox", "FusedConv", "Identity"]


def test_a_foreign_node_costs_only_itself():
    nodes = "a = Conv(x, w)  r = Relu(a)  h = Hardmax(r)  s = Add(h, r)  c = Conv(s, w)  y = Relu(c)"
    engine = ferrule.build(network(nodes, (1, 8, 9, 9), w=(8, 8, 1, 1)))
    listed = str(steps_in(engine))
    assert listed.count("::FusedConv") == 2
    assert "Hardmax" in listed


def test_a_quantized_convolution_is_left_to_the_delegate():
    graph = """(float[1, 8, 9, 9] x) => (float[1, 8, 9, 9] y)
        <float scale = {0.1}, uint8 middle = {128}, int8 none = {0}> {
        q = QuantizeLinear(x, scale, middle)  d = DequantizeLinear(q, scale, middle)
        w = DequantizeLinear(small, scale, none)
        c = Conv(d, w)  r = QuantizeLinear(c, scale, middle)  y = DequantizeLinear(r, scale, middle) }"""
    proto = model(graph, small=np.ones((8, 8, 1, 1), np.int8))
    assert steps_in_engine(ferrule.build(proto)) == [("delegate", None)]


@pytest.mark.parametrize(("pad", "count"), [(0, 1), (1, 2)], ids=["inside", "another size"])
def test_the_branches_of_a_repvgg_block_become_one_convolution(pad, count):
    nodes = f"""a = Conv<pads = [1, 1, 1, 1], strides = [9, 9]>(x, w, b)
        c = Conv<pads = [{pad}, {pad}, 0, 0], strides = [9, 9]>(x, v)  s = Add(c, a)  y = Relu(s)"""
    operators = operators_of(network(nodes, (2, 20, 21, 30), w=(24, 20, 3, 3), v=(24, 20, 1, 1), b=(24,)))
    assert sum("Conv" in name for name in operators) == count


@pytest.mark.parametrize("order", ["big, x", "x, big"])
def test_a_pyramid_mixes_its_small_image_before_enlarging_it(order):
    nodes = f"""small = Conv<strides = [2, 2]>(x, v)  big = Resize(small, , scales)  both = Concat<axis = 1>({order})
        t = Conv(both, w, b)  y = Relu(t)"""
    proto = network(nodes, (2, 20, 6, 8), v=(32, 20, 1, 1), w=(24, 52, 1, 1), b=(24,), scales=[1.0, 1, 2, 2])
    assert operators_of(proto) == ["Conv", "FusedConv", "Resize", "FusedConv"]


@pytest.mark.parametrize(("side", "tactic"), [(14, "lean_winograd"), (40, "winograd")])
def test_many_transformed_weights_are_kept_only_for_a_large_image(side, tactic):
    proto = network("y = Conv<pads = [1, 1, 1, 1]>(x, w)", (1, 160, side, side), w=(176, 160, 3, 3))
    assert ("Conv", tactic) in steps_of(proto)
