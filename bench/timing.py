"""Times contenders side by side, each in a process of its own, so that no pool's idle threads slow another's."""

import multiprocessing
import os
import statistics
import time
from collections.abc import Callable, Iterable, Mapping
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

THREADS = len(os.sched_getaffinity(0))
ROUNDS = 7
SECONDS_PER_ROUND = 0.12
REST_SECONDS = 0.06

type Work = Callable[[], Any]


class Timing(NamedTuple):
    seconds: float
    result: Any


def _median_seconds(work: Work) -> float:
    times: list[float] = []
    end = time.perf_counter() + SECONDS_PER_ROUND
    while len(times) < 3 or time.perf_counter() < end:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _serve(prepare: Callable[[], Work], pipe: Connection) -> None:
    work = prepare()
    pipe.send(work())
    while pipe.recv():
        pipe.send(_median_seconds(work))


def race(contenders: Mapping[str, Callable[[], Work]], rounds: int = ROUNDS) -> dict[str, Timing]:
    """Each contender prepares its work once. They then take turns, and each is given its best round's median."""
    context = multiprocessing.get_context("fork")
    pipes, results, processes = {}, {}, []
    for name, prepare in contenders.items():
        pipes[name], theirs = context.Pipe()
        processes.append(context.Process(target=_serve, args=(prepare, theirs), daemon=True))
        processes[-1].start()
        theirs.close()
        results[name] = pipes[name].recv()
    best = dict.fromkeys(contenders, float("inf"))
    for _ in range(rounds):
        for name, pipe in pipes.items():
            time.sleep(REST_SECONDS)
            pipe.send(True)
            best[name] = min(best[name], pipe.recv())
    for pipe in pipes.values():
        pipe.send(False)
    for process in processes:
        process.join()
    return {name: Timing(best[name], results[name]) for name in contenders}


def print_header(*columns: str) -> None:
    print_row(columns)
    print("|" + "---|" * len(columns))


def print_row(cells: Iterable[object]) -> None:
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def duration(seconds: float) -> str:
    return f"{seconds * 1e3:.3g} ms" if seconds >= 0.9995e-3 else f"{seconds * 1e6:.3g} µs"


def require(agrees: object, what: str) -> None:
    if not agrees:
        raise SystemExit(f"the results differ: {what}")
