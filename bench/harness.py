"""Times one case of an operator in Ferrule, in each peer that can run it, and at its floor.

A family's module has `FAMILY = Family(...)`, and is listed in operators.py.
"""

import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from peers import RUNTIMES, one_node, torch_on_cpu, torch_on_gpu
from timing import Prepare, Work, race, require

import ferrule

FLOOR_LIBRARY = Path(__file__).parents[1] / "build/release/lib/libfloor.so"
GPU = "cuda://0"
REUSED_FROM_BYTES = 1 << 20


def is_close(ours: Any, theirs: Any) -> bool:
    """Within a thousandth of the largest value."""
    return ours.size == theirs.size and bool(np.abs(ours.ravel() - theirs.ravel()).max() <= 1e-3 * np.abs(ours).max())


class Case(NamedTuple):
    name: str
    shape: str
    model: onnx.ModelProto
    """Its first output is compared with the peers'."""
    inputs: Mapping[str, Any]
    torch: Callable[..., Any] | None = None
    """The same in PyTorch, as a function of the inputs in their order. It serves the CPU and the GPU."""
    models: Mapping[str, onnx.ModelProto | None] = {}
    """What "ONNX Runtime" or "OpenVINO" runs in place of `model`; None where it has no such operator."""
    others: Mapping[str, Sequence[Prepare]] = {}
    """Further peers, or further ways for one, by name. Each gets the best of its ways."""
    agrees: Callable[[Any, Any], bool] = is_close
    bytes_read: int | None = None
    """Where the operator needs less than all of its inputs."""
    floors: Sequence[Prepare] = ()
    """Where the floor is not moving the bytes. The quickest counts."""


class Family(NamedTuple):
    title: str
    target: float
    """The ratio to the fastest peer that each case should reach, unless it is near its floor."""
    cases: Callable[[], Iterable[Case]]


class Row(NamedTuple):
    name: str
    shape: str
    ours: float
    peers: Mapping[str, float]
    floor: float

    @property
    def ratio(self) -> float:
        return min(self.peers.values(), default=float("nan")) / self.ours


def ours(model: onnx.ModelProto, inputs: Mapping[str, Any], plugins: Sequence[Path] = ()) -> Work:
    """Large outputs go into buffers that are used again, as the peers' do."""
    context = ferrule.build(model, plugins=list(plugins), fallback=False).context()
    buffers = {name: each for name, each in context.run(inputs).items() if each.nbytes >= REUSED_FROM_BYTES}
    return partial(context.run, inputs, buffers) if buffers else partial(context.run, inputs)


def ours_on_gpu(model: onnx.ModelProto, inputs: Mapping[str, Any]) -> Work:
    """Its outputs go into buffers that are used again, but for those whose size depends on the data."""
    engine = ferrule.build(model, target=GPU, fallback=False)
    context = engine.context()
    tensors = {name: ferrule.Tensor(each).to(GPU, copy=True) for name, each in inputs.items()}
    buffers = {
        name: each for name, each in context.run(tensors).items() if None not in (engine.outputs[name].shape or [None])
    }

    def work() -> Any:
        results = context.run(tensors, buffers)
        context.synchronize()
        return results

    return work


def moving(read: int, written: int) -> Work:
    inputs = {"x": np.ones(read, np.uint8)}
    return ours(one_node("bench::Move", inputs, {"y": np.uint8}, written=written), inputs, [FLOOR_LIBRARY])


def moving_on_gpu(read: int, written: int) -> Work:
    return torch_on_gpu(lambda x: x.clone(), {"x": np.ones((read + written) // 8 + 1, np.float32)})


def to_arrays(result: Any) -> list[Any]:
    """The outputs of any contender, on the host."""
    if isinstance(result, torch.Tensor | ferrule.Tensor):
        return [result.cpu().numpy() if isinstance(result, torch.Tensor) else result.numpy()]
    if isinstance(result, np.ndarray):
        return [result]
    return [to_arrays(each)[0] for each in (result.values() if isinstance(result, Mapping) else result)]


def _peers_of(case: Case, on_gpu: bool) -> dict[str, list[Prepare]]:
    peers: dict[str, list[Prepare]] = {}
    if case.torch:
        peers["PyTorch"] = [partial(torch_on_gpu if on_gpu else torch_on_cpu, case.torch, case.inputs)]
    if on_gpu:
        return peers
    for name, runtime in RUNTIMES.items():
        if model := case.models.get(name, case.model):
            peers[name] = [partial(runtime, model, case.inputs)]
    for name, ways in case.others.items():
        peers.setdefault(name, []).extend(ways)
    return peers


def measure(case: Case, rounds: int, on_gpu: bool = False) -> Row:
    """A peer that refuses the case is left out, with its reason on standard error. One that disagrees ends the run."""
    own = partial(ours_on_gpu if on_gpu else ours, case.model, case.inputs)
    outputs = race({"Ferrule": own}, 0, to_arrays)["Ferrule"].result
    read = sum(each.nbytes for each in case.inputs.values()) if case.bytes_read is None else case.bytes_read
    move = partial(moving_on_gpu if on_gpu else moving, read, sum(each.nbytes for each in outputs))
    peers = _peers_of(case, on_gpu)
    floors = [move] if on_gpu or not case.floors else case.floors
    ways: dict[str, Sequence[Prepare]] = {"Ferrule": [own], "floor": floors, **peers}

    def refuse(key: tuple[str, int], reason: str) -> None:
        if key[0] not in peers:
            raise SystemExit(f"{key[0]} failed on {case.name}: {reason}")
        print(f"{key[0]} cannot run {case.name}: {' '.join(reason.split())[:200]}", file=sys.stderr)

    contenders = {(name, i): prepare for name, each in ways.items() for i, prepare in enumerate(each)}
    best: dict[str, float] = {}
    for (name, _), timing in race(contenders, rounds, to_arrays, refuse).items():
        require(name not in peers or case.agrees(outputs[0], timing.result[0]), f"{name} on {case.name}")
        best[name] = min(best.get(name, timing.seconds), timing.seconds)
    return Row(case.name, case.shape, best["Ferrule"], {n: best[n] for n in peers if n in best}, best["floor"])
