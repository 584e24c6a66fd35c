"""ferrule::BatchedNms as ONNX's standard operators, so that an exported detector runs without Ferrule too."""

import itertools
from collections.abc import Sequence
from typing import Any

import onnx.parser
from onnxscript import ir

# Each category is one image of a batch for NonMaxSuppression, filled up with copies of its last box, which change
# nothing. The categories whose sizes are within a factor of four share a batch, so the loop has few turns and the
# filling stays small, however many categories there are.
_GRAPH = """
batched_nms (float[N, 4] any_boxes, float[N] any_scores, int64[N] categories, float threshold) => (int64[K] indices) {
    zero = Constant<value_int = 0>()
    one = Constant<value_int = 1>()
    unlimited = Constant<value_int = 2147483647>()
    log_of_four = Constant<value_float = 1.3862944>()
    first_axis = Constant<value_ints = [0]>()
    second_axis = Constant<value_ints = [1]>()
    image_and_box = Constant<value_ints = [0, 2]>()
    boxes = Cast<to = 1>(any_boxes)
    scores = Cast<to = 1>(any_scores)

    count = Shape(categories)
    distinct, firsts, ranks, sizes = Unique(categories)
    sorted_ranks, order = TopK<largest = 0>(ranks, count)
    ends = CumSum(sizes, zero)
    real_sizes = Cast<to = 1>(sizes)
    logs = Log(real_sizes)
    real_levels = Div(logs, log_of_four)
    levels = Cast<to = 7>(real_levels)
    distinct_levels = Unique(levels)
    turns = Size(distinct_levels)
    no_marks = Expand(zero, count)
    always = Equal(zero, zero)

    marks = Loop(turns, always, no_marks) <body = one_level (int64 turn, bool goes, int64[N] earlier)
                                                         => (bool goes_on, int64[N] later) {
        goes_on = Identity(goes)
        level = Gather(distinct_levels, turn)
        is_chosen = Equal(levels, level)
        own_sizes = Compress(sizes, is_chosen)
        own_ends = Compress(ends, is_chosen)
        own_starts = Sub(own_ends, own_sizes)
        own_lasts = Sub(own_ends, one)
        start_column = Unsqueeze(own_starts, second_axis)
        last_column = Unsqueeze(own_lasts, second_axis)
        width = ReduceMax<keepdims = 0>(own_sizes)
        steps = Range(zero, width, one)
        stepped = Add(start_column, steps)
        places = Min(stepped, last_column)
        members = Gather(order, places)
        batch_boxes = Gather(boxes, members)
        member_scores = Gather(scores, members)
        batch_scores = Unsqueeze(member_scores, second_axis)
        rows = NonMaxSuppression(batch_boxes, batch_scores, unlimited, threshold)
        pairs = Gather<axis = 1>(rows, image_and_box)
        winners = GatherND(members, pairs)
        winner_count = Shape(winners)
        ones = Expand(one, winner_count)
        later = ScatterElements(earlier, winners, ones)
    }>

    kept_row = NonZero(marks)
    kept = Squeeze(kept_row, first_axis)
    kept_count = Shape(kept)
    kept_scores = Gather(scores, kept)
    falling_scores, ranking = TopK(kept_scores, kept_count)
    indices = Gather(kept, ranking)
}"""
_copies = itertools.count()


def batched_nms_nodes(inputs: Sequence[Any]) -> list[Any]:
    """The nodes on the operator's four inputs. The last one gives the result."""
    graph = ir.from_proto(onnx.parser.parse_graph(_GRAPH))
    prefix = f"batched_nms_{next(_copies)}_"
    for each in graph, *graph.subgraphs():
        for value in *each.inputs, *(output for node in each for output in node.outputs):
            value.name = prefix + value.name
            value.shape = None if value.shape else value.shape  # N and K would mean something else in a model.
        for node in each:
            node.name = f"node_{node.outputs[0].name}"
    ir.convenience.replace_all_uses_with(list(graph.inputs), inputs)
    nodes = list(graph)
    graph.outputs.clear()
    graph.remove(nodes)
    return nodes
