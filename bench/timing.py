"""Times contenders side by side, each in a process of its own, so that no pool's idle threads slow another's."""

import multiprocessing
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Mapping
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

THREADS = len(os.sched_getaffinity(0))
ROUNDS = 7
SECONDS_PER_ROUND = 0.12
REST_SECONDS = 0.06
SLOW_SECONDS = 0.3

type Work = Callable[[], Any]
type Prepare = Callable[[], Work]


class Timing(NamedTuple):
    seconds: float
    result: Any


def _median_seconds(work: Work) -> float:
    times: list[float] = []
    end = time.perf_counter() + SECONDS_PER_ROUND
    while time.perf_counter() < end or (len(times) < 3 and sum(times) < SLOW_SECONDS):
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return statistics.median(times)


def _serve(prepare: Prepare, convert: Callable[[Any], Any], pipe: Connection) -> None:
    try:
        work = prepare()
        pipe.send((convert(work()), None))
    except Exception as error:
        pipe.send((None, f"{type(error).__name__}: {error}"))
        return
    while pipe.recv():
        pipe.send(_median_seconds(work))


def _fail(name: object, reason: str) -> None:
    raise SystemExit(f"{name} failed: {reason}")


def race[Name](
    contenders: Mapping[Name, Prepare],
    rounds: int = ROUNDS,
    convert: Callable[[Any], Any] = lambda result: result,
    refuse: Callable[[Name, str], None] = _fail,
) -> dict[Name, Timing]:
    """Each contender prepares its work once. They then take turns, and each is given its best round's median.

    Its first result goes through `convert`, which is not timed. One that fails is told to `refuse`, and left out.
    """
    context = multiprocessing.get_context("fork")
    pipes, results, processes = {}, {}, []
    for name, prepare in contenders.items():
        pipe, theirs = context.Pipe()
        processes.append(context.Process(target=_serve, args=(prepare, convert, theirs), daemon=True))
        processes[-1].start()
        theirs.close()
        results[name], failure = pipe.recv()
        if failure:
            refuse(name, failure)
        else:
            pipes[name] = pipe
    best = dict.fromkeys(pipes, float("inf"))
    for _ in range(rounds):
        for name, pipe in pipes.items():
            time.sleep(REST_SECONDS)
            pipe.send(True)
            best[name] = min(best[name], pipe.recv())
    for pipe in pipes.values():
        pipe.send(False)
    for process in processes:
        process.join()
    return {name: Timing(best[name], results[name]) for name in pipes}


def cpu_race(contenders: Iterable[Work], rounds: int = ROUNDS) -> list[float]:
    """For work on the calling thread alone: its CPU time, without that of destroying its result.

    They take turns in this process, and each is given its best round's median.
    """

    def once(work: Work) -> float:
        start = time.thread_time()
        _kept = work()
        return time.thread_time() - start

    works = list(contenders)
    medians = [[statistics.median(once(work) for _ in range(5)) for work in works] for _ in range(rounds)]
    return [min(times) for times in zip(*medians, strict=True)]


def table_header(*columns: str) -> str:
    return f"{table_row(columns)}\n|{'---|' * len(columns)}"


def table_row(cells: Iterable[object]) -> str:
    return "| " + " | ".join(map(str, cells)) + " |"


def print_header(*columns: str) -> None:
    print(table_header(*columns), flush=True)


def print_row(cells: Iterable[object]) -> None:
    print(table_row(cells), flush=True)


def duration(seconds: float) -> str:
    if seconds >= 0.9995:
        return f"{seconds:.3g} s"
    return f"{seconds * 1e3:.3g} ms" if seconds >= 0.9995e-3 else f"{seconds * 1e6:.3g} µs"


def require(agrees: object, what: str) -> None:
    if not agrees:
        raise SystemExit(f"the results differ: {what}")


def in_new_process(program: str, *arguments: object) -> tuple[float, float]:
    """The seconds that a Python program takes, with its start, and its peak memory in MiB."""
    command = [sys.executable, "-c", f"{program}\nprint(open('/proc/self/status').read())", *map(str, arguments)]
    start = time.perf_counter()
    status = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return time.perf_counter() - start, int(status.partition("VmHWM:")[2].split()[0]) / 1024
