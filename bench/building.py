"""How a build's time and memory grow with the number of nodes."""

import tempfile

import onnx
from loading import SCALE, chains
from timing import duration, in_new_process, print_header, print_row

BUILD = "import sys, ferrule; ferrule.build(sys.argv[1], plugins=sys.argv[2])"


def models(count: int) -> dict[str, onnx.ModelProto]:
    ours, theirs = chains("distinct fields", count)
    mixed = onnx.ModelProto()
    mixed.CopyFrom(ours)
    for i in range(0, count, 2):
        mixed.graph.node[i].CopyFrom(theirs.graph.node[i])
    return {"Plugin nodes": ours, "Delegated nodes": theirs, "Both, in turn": mixed}


def main() -> None:
    print_header("Model", "Nodes", "A process that builds it", "For each node", "Peak memory")
    with tempfile.TemporaryDirectory() as folder:
        for count in 1000, 10_000, 100_000:
            for name, model in models(count).items():
                onnx.save(model, f"{folder}/chain.onnx")
                seconds, megabytes = in_new_process(BUILD, f"{folder}/chain.onnx", SCALE)
                print_row([name, f"{count:,}", duration(seconds), duration(seconds / count), f"{megabytes:.0f} MiB"])
