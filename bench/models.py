#!/usr/bin/env python3
"""Whole models, beside stock PyTorch in the same mode. Needs a GPU and transformers.

Each side has a process of its own. They get ready together, and then take turns.
"""

import argparse
import multiprocessing
import os
import statistics
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # a process that has started CUDA cannot fork

import torch
import transformers
from model_jobs import MODELS, SIDES, Figures, Jobs, Turn, milliseconds

DENSE, ROUTED, GPT_OSS, MIXTRAL, SMALL = MODELS
FLOATS = ["swap", "enable"]
QUANTISED = [*FLOATS, "fp8", "int4"]
FIRST_USES = {(DENSE, "start"): FLOATS, (ROUTED, "start"): FLOATS, (DENSE, "steps"): FLOATS}
TRAINED = ["swap", "fp8_training"]
UNTIMED = {
    (ROUTED, "expert_memory"): TRAINED,
    (MIXTRAL, "expert_memory"): TRAINED,
    (SMALL, "learning"): ["always", "fp8_training"],  # by default, it would train on PyTorch
}
STEADY = {
    (DENSE, "decode"): QUANTISED,
    (DENSE, "prefill"): QUANTISED,
    (ROUTED, "decode"): FLOATS,
    (ROUTED, "prefill"): FLOATS,
    (DENSE, "training"): FLOATS,
    (DENSE, "captured_decode"): FLOATS,
    (DENSE, "eager_decode"): QUANTISED,
    (DENSE, "eager_prefill"): FLOATS,
    (DENSE, "eager_training"): FLOATS,
    (DENSE, "lora"): FLOATS,
    (ROUTED, "experts"): FLOATS,
    (ROUTED, "eager_training"): FLOATS,
    (GPT_OSS, "experts"): FLOATS,
    ("ViT-B", "vit"): FLOATS,
    (DENSE, "long_training"): ["always", "fp8_training", "torchao"],
    (ROUTED, "expert_training"): TRAINED,
    (MIXTRAL, "expert_training"): TRAINED,
}
Job = tuple[str, str]


def timed(turns: dict[str, Turn], count: int | None = None) -> Figures:
    figures = {}
    for name, turn in turns.items():
        turn.rewind()
        figures[name] = milliseconds(turn.call, count or turn.repeats)
    return figures


def profile(turns: dict[str, Turn]) -> str:
    lines = []
    for name, turn in turns.items():
        turn.rewind()
        torch.cuda.reset_peak_memory_stats()
        with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as seen:
            milliseconds(turn.call, 2)
        kernels = sorted(seen.key_averages(), key=lambda x: -x.device_time_total)[:20]
        lines += [f"{name}: {x.count // 2} x {x.device_time:.1f} us, {x.key:.100}" for x in kernels]
        lines.append(f"{name}: at most {torch.cuda.max_memory_allocated() / 1e6:.0f} MB")
    return "\n".join(lines)


def serve(pipe: Connection, flags: Any, job: Job, side: str, cache: str | None) -> None:
    if cache is not None:
        os.environ["GEMMLOOM_CACHE_DIR"] = cache
    found = flags.start(job, side)
    if not any(isinstance(each, Turn) for each in found.values()):
        return pipe.send(found)
    timed(found, 1 if flags.shrink else 3)
    torch.cuda.empty_cache()
    cores = sorted(os.sched_getaffinity(0))[-4:]  # the same for each side, since cores differ
    for thread in os.listdir("/proc/self/task"):
        with suppress(ProcessLookupError):  # it has ended since
            os.sched_setaffinity(int(thread), cores)
    pipe.send("ready")
    while request := pipe.recv():
        pipe.send(request(found))


@contextmanager
def started(flags: Any, job: Job, side: str, cache: str | None = None) -> Iterator[Connection]:
    ours, theirs = multiprocessing.Pipe()
    arguments = theirs, flags, job, side, cache
    child = multiprocessing.get_context("fork").Process(target=serve, args=arguments)
    child.start()
    theirs.close()
    try:
        yield ours
    finally:
        child.kill()
        child.join()


def show(job: Job, side: str, stock: Figures, ours: Figures) -> None:
    for name, time in ours.items():
        times = f"{stock[name]:.3f} | {time:.3f} | {stock[name] / time:.3f}"
        print(f"| {' | '.join(job)}: {name} | {side} | {times} |", flush=True)


def once(flags: Any, job: Job, side: str, cache: str | None = None) -> Any:
    with started(flags, job, side, cache) as pipe:
        return pipe.recv()


def untimed(flags: Any, job: Job) -> None:
    stock = once(flags, job, "stock")
    for side in flags.side or UNTIMED[job]:
        show(job, side, stock, once(flags, job, side))


def first_use(flags: Any, job: Job) -> None:
    run = partial(once, flags, job)
    run("stock")  # it brings PyTorch's libraries from the disk
    stock = run("stock")
    for side in flags.side or FIRST_USES[job]:
        with tempfile.TemporaryDirectory() as cache:
            for state in ("cold", "warm"):
                show(job, f"{side}, {state}", stock, run(side, cache))


def ask(pipe: Connection, request: Any) -> Any:
    pipe.send(request)
    return pipe.recv()


def compare(flags: Any, job: Job, pipes: dict[str, Connection]) -> None:
    rounds = []
    for number in range(flags.rounds):  # the power controller lags, so the order turns round
        order = list(pipes)[:: -1 if number % 2 else 1]
        rounds.append({side: ask(pipes[side], timed) for side in order})
    medians = {
        side: {name: statistics.median(each[side][name] for each in rounds) for name in figures}
        for side, figures in rounds[0].items()
    }
    for side, pipe in pipes.items():
        if side != "stock":
            show(job, side, medians["stock"], medians[side])
        if flags.profile:
            print(f"{job}, {side}\n{ask(pipe, profile)}", file=sys.stderr)


def steady(flags: Any, jobs: dict[Job, list[str]]) -> None:
    with ExitStack() as stack:
        pipes = {
            job: {
                side: stack.enter_context(started(flags, job, side)) for side in ["stock", *sides]
            }
            for job, sides in jobs.items()
        }
        for job, sides in list(pipes.items()):
            for side, pipe in list(sides.items()):
                try:
                    pipe.recv()
                except EOFError:
                    print(f"| {' | '.join(job)} | {side} | failed | | |")
                    del sides[side]
        for job, sides in pipes.items():
            if "stock" in sides:
                compare(flags, job, sides)


def import_models() -> None:
    """Once, for all processes. transformers would import torchao too, which starts CUDA."""
    modules: dict[str, Any] = sys.modules
    modules["torchao"] = None
    for kind in ("Qwen3", "Qwen3Moe", "GptOss", "Mixtral", "ViT"):
        getattr(transformers, f"{kind}Model")
    del modules["torchao"]


def parse(parser: argparse.ArgumentParser, every: list[Job]) -> tuple[Any, list[Job]]:
    """Gives the flags and the jobs that they choose, and starts the table."""
    parser.add_argument("--model", action="append", choices=sorted({x for x, _ in every}))
    parser.add_argument("--job", action="append", choices=sorted({x for _, x in every}))
    parser.add_argument("--layers", type=int, default=12, help="the vocabulary is cut to match")
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--together", type=int, default=1, help="how many jobs get ready at once")
    parser.add_argument("--profile", action="store_true", help="list longest kernels, and memory")
    parser.add_argument("--shrink", action="store_true", help="only try the jobs, at tiny sizes")
    flags = parser.parse_args()
    if not torch.cuda.is_available() and not flags.shrink:
        parser.error("PyTorch finds no GPU")
    with multiprocessing.get_context("fork").Pool(1) as pool:
        card = pool.apply(torch.cuda.get_device_name) if torch.cuda.is_available() else "the CPU"
    print(f"{flags.layers} layers on {card}, with PyTorch {torch.__version__}\n")
    print(
        "| Model | Job | Side | Stock, ms | Ours, ms | Ratio |\n|---|---|---|---|---|---|",
        flush=True,
    )
    return flags, [x for x in every if x[0] in (flags.model or x) and x[1] in (flags.job or x)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--side", action="append", choices=list(SIDES)[1:])
    flags, jobs = parse(parser, [*FIRST_USES, *UNTIMED, *STEADY])
    flags.start = lambda job, side: getattr(
        Jobs(job[0], side, flags.layers, flags.shrink), job[1]
    )()
    import_models()
    for job in jobs:
        if job in FIRST_USES:
            first_use(flags, job)
        elif job in UNTIMED:
            untimed(flags, job)
    jobs = [job for job in jobs if job in STEADY]
    for first in range(0, len(jobs), flags.together):
        steady(flags, {x: flags.side or STEADY[x] for x in jobs[first : first + flags.together]})


if __name__ == "__main__":
    main()
