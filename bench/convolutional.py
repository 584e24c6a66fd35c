"""Whole convolutional networks beside ONNX Runtime and OpenVINO, in float32."""

import itertools
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import convnets
import layers
import manual
import numpy as np
import onnx
import peers
from convnets import Case
from timing import (
    THREADS,
    Work,
    duration,
    in_new_process,
    print_header,
    print_row,
    race,
    require,
    table_header,
    table_row,
)

import ferrule

TOLERANCE = 2e-4
CALLS = 16
SETTINGS = [(1, THREADS), (1, 1), (8, THREADS), (8, 1)]  # The batch and the threads; the first is the headline.

# Each runs in a new process, with the paths of the model or engine and of the inputs as its arguments.
PEAK = "import sys, numpy\ninputs = dict(numpy.load(sys.argv[2]))\n{}\nfor _ in range(3): run(inputs)"
OUR_PEAK = PEAK.format("import ferrule; run = ferrule.load(sys.argv[1]).run")
LOAD = "import sys, time, {0}; t = time.perf_counter(); kept = {0}.{1}(sys.argv[1]); print(time.perf_counter() - t)"
OUR_LOAD, THEIR_LOAD = LOAD.format("ferrule", "load"), LOAD.format("onnxruntime", "InferenceSession")
COLD_BUILD = """import os, sys, ferrule
os.environ["FERRULE_CACHE"] = sys.argv[3]
ferrule.build(sys.argv[1], progress=False).save(sys.argv[2])"""
BUILDING_PEAK = PEAK.format("import ferrule; run = ferrule.build(sys.argv[1], progress=False).run")
THEIR_PEAK = PEAK.format(
    "import onnxruntime; s = onnxruntime.InferenceSession(sys.argv[1]); run = lambda x: s.run(None, x)"
)


def with_ferrule(model: onnx.ModelProto, inputs: dict[str, Any], threads: int = THREADS) -> Work:
    context = ferrule.build(model, threads=threads, progress=False).context()
    return partial(context.run, inputs)


def arrays_of(result: Any) -> list[Any]:
    return [np.array(each) for each in (result if isinstance(result, list) else result.values())]


def times_of(case: Case, threads: int, rounds: int) -> dict[str, float]:
    runtimes = {"Ferrule": with_ferrule, **peers.RUNTIMES}
    timings = race(
        {name: partial(run, case.model, case.inputs, threads) for name, run in runtimes.items()}, rounds, arrays_of
    )
    for name, timing in timings.items():
        for actual, wanted in zip(timing.result, timings["ONNX Runtime"].result, strict=True):
            require(np.abs(actual - wanted).max() <= TOLERANCE * np.abs(wanted).max(), f"{name} on {case.name}")
    return {name: timing.seconds for name, timing in timings.items()}


def ratio_of(times: dict[str, float]) -> float:
    return min(times[name] for name in peers.RUNTIMES) / times["Ferrule"]


def speeds(rounds: int, only: str, ultraface: Path | None, writes: bool) -> None:
    others = [f"Batch {batch}, {threads} thread{'s' * (threads > 1)}" for batch, threads in SETTINGS[1:]]
    lines = [table_header("Model", "Input", "Ferrule", *peers.RUNTIMES, "Floor", "Ratio", *others)]
    print(lines[0])
    headline = {}
    for one, eight in zip(*(convnets.cases(only, batch, ultraface) for batch in (1, 8)), strict=True):
        times = [times_of(one if batch == 1 else eight, threads, rounds) for batch, threads in SETTINGS]
        (x,) = one.inputs.values()
        seconds = [*times[0].values(), layers.floor_of(one.model, THREADS)]
        ratios = (f"{ratio_of(each):.2f}×" for each in times)
        lines.append(table_row([one.name, f"{x.shape[3]}×{x.shape[2]}", *map(duration, seconds), *ratios]))
        print(lines[-1], flush=True)
        headline[one.name] = times[0]
    if writes:
        manual.replace_table("networks", "\n".join(lines))
        draw(headline)


def draw(times: dict[str, dict[str, float]]) -> None:
    figure, axes = manual.figure(7.5, 0.42 * len(times) + 1)
    for place, (runtime, colour) in enumerate(
        {"Ferrule": "#c8501e", "OpenVINO": "#707070", "ONNX Runtime": "#b8b8b8"}.items()
    ):
        speeds = [each["ONNX Runtime"] / each[runtime] for each in times.values()]
        bars = axes.barh(np.arange(len(times)) + 0.28 * (place - 1), speeds, 0.28, label=runtime, color=colour)
        axes.bar_label(bars, [duration(each[runtime]) for each in times.values()], padding=2, fontsize=6.5)
    axes.set_yticks(range(len(times)), list(times))
    axes.set(
        xlabel=f"Speed, with ONNX Runtime's as 1 (float32, batch 1, {THREADS} threads)", ylim=(len(times) - 0.5, -0.5)
    )
    axes.margins(x=0.1)
    axes.legend(frameon=False, loc="lower right")
    manual.save(figure, "networks.svg")


def seconds_to_load(program: str, path: Path) -> float:
    """The best of several new processes."""
    command = [sys.executable, "-c", program, str(path)]
    return min(float(subprocess.check_output(command)) for _ in range(7))


def with_callers(case: Case) -> Work:
    """One engine, and a caller for each core."""
    engine = ferrule.build(case.model, progress=False)
    pool, contexts = ThreadPoolExecutor(THREADS), [engine.context() for _ in range(THREADS)]
    return lambda: list(pool.map(lambda context: [context.run(case.inputs) for _ in range(CALLS)], contexts))


def with_openvino_streams(case: Case) -> Work:
    import openvino

    core, settings = openvino.Core(), {"PERFORMANCE_HINT": "THROUGHPUT", "INFERENCE_PRECISION_HINT": "f32"}
    queue = openvino.AsyncInferQueue(
        core.compile_model(core.read_model(case.model.SerializeToString()), "CPU", settings)
    )

    def work() -> None:
        for _ in range(CALLS * THREADS):
            queue.start_async(case.inputs, share_inputs=True)
        queue.wait_all()

    return work


def costs(rounds: int, only: str, ultraface: Path | None) -> None:
    print_header(
        "Model",
        "Build",
        "Load",
        "ONNX Runtime's",
        "Peak MiB",
        "With the build",
        "ONNX Runtime's",
        "Runs a second",
        "OpenVINO's",
    )
    for case in convnets.cases(only, 1, ultraface):
        with tempfile.TemporaryDirectory() as folder:
            model, engine, inputs = (Path(folder, name) for name in ("model.onnx", "model.fer", "inputs.npz"))
            onnx.save(case.model, model)
            np.savez(inputs, **case.inputs)
            build = in_new_process(COLD_BUILD, model, engine, folder)[0]
            loads = seconds_to_load(OUR_LOAD, engine), seconds_to_load(THEIR_LOAD, model)
            programs = (OUR_PEAK, engine), (BUILDING_PEAK, model), (THEIR_PEAK, model)
            peaks = [in_new_process(program, path, inputs)[1] for program, path in programs]
        busy = race(
            {"ours": partial(with_callers, case), "theirs": partial(with_openvino_streams, case)},
            rounds,
            lambda _: None,
        )
        rates = (CALLS * THREADS / timing.seconds for timing in busy.values())
        print_row([case.name, *map(duration, (build, *loads)), *(f"{number:.0f}" for number in (*peaks, *rates))])


def changing_sizes(rounds: int) -> None:
    """An engine that was told no shape, beside one engine for each."""
    print_header("Model", "Sizes", "Another at each run", "An engine for each", "Kept")
    for name, sides in ("PP-OCRv4 detector", range(192, 481, 96)), ("U-Net", range(96, 257, 80)):
        path, _ = convnets.exported(name)
        images = [np.ones((1, 3, *size), np.float32) for size in itertools.product(sides, sides)]

        def changing(path: Path = path, images: list[Any] = images) -> Work:
            context = ferrule.build(path, progress=False).context()
            return lambda: [context.run({"x": x}) for x in images] and None

        def fixed(path: Path = path, images: list[Any] = images) -> Work:
            works = [with_ferrule(*convnets.case_of("", path, x)[1:]) for x in images]
            return lambda: [work() for work in works] and None

        ours, best = (timing.seconds for timing in race({"changing": changing, "fixed": fixed}, rounds).values())
        print_row([name, len(images), duration(ours / len(images)), duration(best / len(images)), f"{best / ours:.0%}"])


def show_layers(only: str, ultraface: Path | None) -> None:
    for case in convnets.cases(only, 1, ultraface):
        layers.main(case, 1)
