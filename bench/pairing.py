"""Times calls of gemmloom beside their peers.

Each row is verified, then timed in CUDA graphs whose operands do not fit in L2, with the two sides
taking turns. Rows run in a child process, which is replaced if a kernel faults or hangs.
"""

import argparse
import contextlib
import copy
import math
import multiprocessing
import os
import re
import statistics
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

import gemmloom

# Limits on the norm of the error over that of the reference. Rounding to bfloat16 gives half of the
# first. The second allows for sums of 14 bits, or for several roundings.
ROUNDED_ONCE, LOOSE = 3.4e-3, 1e-2
ROTATED_BYTES = 200e6
CALLS_PER_GRAPH, LONG_GRAPH = 16, 2e-3  # either one, so that the gaps between replays do not count
# At the power cap the clock follows the load slowly, so heavy products need long turns.
SHORT_TURN, MIDDLE_TURN, LONG_TURN = 0.008, 0.06, 0.25
BANDWIDTH_SHAPE = 65536, 16384  # of bfloat16
ROW_SECONDS, COMPILE_SECONDS, CRASHES_PER_GROUP = 40, 150, 2


@dataclass
class Side:
    call: Callable[..., Tensor]
    operands: tuple[Any, ...]
    nbytes: int  # of the operands
    limit: float = ROUNDED_ONCE
    values: Callable[[Tensor], Tensor] = Tensor.float  # makes a result comparable, and is not timed
    copy: Callable[[int], tuple[Any, ...]] | None = None  # other operands, if not deep copies
    name: str = ""


@dataclass
class Case:
    ours: Side
    peer: Side
    reference: Callable[[], Tensor]
    must_read: float = math.nan  # bytes, to be shown as a share of the memory's bandwidth
    other_peers: Sequence[Side] = ()  # the fastest in a short trial is the one that is timed


class Row(NamedTuple):
    group: str
    name: str
    size: str
    turn: float  # seconds
    make: Callable[[str, str | None], Case]  # from the device and the configuration


class Outcome(NamedTuple):
    ours: float = math.nan  # seconds a call
    peer: float = math.nan
    error: str = ""
    crashed: bool = False  # the process can run nothing more
    configs: str = ""  # those that were first chosen for this row
    must_read: float = math.nan
    peer_name: str = ""


def verify(who: str, side: Side, result: Tensor, reference: Tensor) -> None:
    """By norm, and element by element. A NaN fails."""
    error = (side.values(result) - reference).abs()
    by_norm = (error.norm() / reference.norm()).item()
    typical = reference.square().mean().sqrt()
    wrong = int((~(error <= 10 * side.limit * (reference.abs() + typical))).sum())
    if wrong or not by_norm <= side.limit:
        raise ArithmeticError(f"{who} is wrong: {wrong} elements, and {by_norm:.1e} by norm")


@contextlib.contextmanager
def logged_configs() -> Iterator[list[str]]:
    """Collects the choices that GEMMLOOM_LOG prints."""
    configs: list[str] = []
    with tempfile.TemporaryFile("w+") as log:
        stderr = os.dup(2)
        os.dup2(log.fileno(), 2)
        try:
            yield configs
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
            log.seek(0)
            for line in log:
                if choice := re.fullmatch(r"gemmloom: \d+x\d+x\d+ on .*: (\S+)\n", line):
                    configs.append(choice[1])
                elif not line.startswith("gemmloom: "):
                    sys.stderr.write(line)


class Replay:
    """One side's calls in a graph, over copies of its operands."""

    def __init__(self, side: Side, turn: float) -> None:
        count = math.ceil(ROTATED_BYTES / side.nbytes)
        if side.nbytes < 2 * ROTATED_BYTES:
            count = max(2, count)
        another = side.copy or (lambda _: copy.deepcopy(side.operands))
        self.copies = [side.operands, *map(another, range(1, count))]
        for operands in self.copies:
            side.call(*operands)
        if self._capture(side, 1) < LONG_GRAPH and count < CALLS_PER_GRAPH:
            self._capture(side, math.ceil(CALLS_PER_GRAPH / count))
        self.replays = math.ceil(turn / (self.seconds(1) * len(self.results)))

    def _capture(self, side: Side, passes: int) -> float:
        """Gives the seconds of one replay."""
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.results = [side.call(*operands) for operands in self.copies * passes]
        return self.seconds(1) * len(self.results)

    def seconds(self, replays: int) -> float:
        start, stop = (torch.Event("cuda", enable_timing=True) for _ in range(2))
        self.graph.replay()  # the host queues the rest while this runs
        start.record()
        for _ in range(replays):
            self.graph.replay()
        stop.record()
        stop.synchronize()
        return start.elapsed_time(stop) / 1e3 / (replays * len(self.results))


def fastest(peers: list[Side], turn: float) -> tuple[Side, Replay]:
    replays = [Replay(peer, turn) for peer in peers]
    trials = [[each.seconds(1) for each in replays] for _ in range(3 * (len(peers) > 1))]
    best = min(range(len(peers)), key=lambda i: sum(trial[i] for trial in trials))
    return peers[best], replays[best]


def measure(row: Row, flags: argparse.Namespace) -> Outcome:
    configs: list[str] = []
    try:
        torch.manual_seed(0)
        case = row.make(flags.device, flags.config)
        reference = case.reference()
        with logged_configs() as configs:
            result = case.ours.call(*case.ours.operands)
        verify("gemmloom", case.ours, result, reference)
        peers = [case.peer, *case.other_peers]
        for each in peers:
            verify(each.name or "the peer", each, each.call(*each.operands), reference)
        if flags.verify_only:
            return Outcome(configs=" ".join(configs))
        best, best_replay = fastest(peers, row.turn)
        side = best if flags.noise else case.ours
        replays = Replay(side, row.turn), best_replay
        times: tuple[list[float], list[float]] = [], []
        for number in range(flags.rounds):
            for index in (0, 1) if number % 2 == 0 else (1, 0):
                times[index].append(replays[index].seconds(replays[index].replays))
        last = (
            -len(replays[0].copies) if side.copy else -1
        )  # other operands may give another result
        verify("the replayed call", side, replays[0].results[last], reference)
        ours, peer = map(statistics.median, times)
        return Outcome(ours, peer, "", False, " ".join(configs), case.must_read, best.name)
    except Exception as error:
        return failure(error, flags.device)._replace(configs=" ".join(configs))


def failure(error: Exception, device: str) -> Outcome:
    message = f"{type(error).__name__}: {error}".splitlines()[0]
    try:
        torch.ones(1, device=device).item()
    except RuntimeError:
        return Outcome(error=message, crashed=True)
    return Outcome(error=message)


def time_reading(device: str) -> Outcome:
    """The quickest of several ways to read a matrix that is far larger than L2."""
    try:
        matrix = torch.randn(BANDWIDTH_SHAPE, device=device, dtype=torch.bfloat16)
        row = matrix[:1].clone()
        readers: list[Callable[[], Tensor]] = [
            lambda: matrix.view(torch.float32).sum(),
            lambda: torch.nn.functional.linear(row, matrix),
            lambda: gemmloom.linear(row, matrix),
        ]
        with logged_configs():
            replays = [Replay(Side(read, (), matrix.nbytes), SHORT_TURN) for read in readers]
        seconds = min(statistics.median(each.seconds(2) for _ in range(3)) for each in replays)
        return Outcome(seconds, must_read=matrix.nbytes)
    except Exception as error:
        return failure(error, device)


def compile_kernels(rows: list[Row], flags: argparse.Namespace) -> None:
    """Fills every library's disk cache on all cores. A failure shows when its row's turn comes."""
    only_verify = partial(measure, flags=argparse.Namespace(**vars(flags) | {"verify_only": True}))
    with multiprocessing.get_context("spawn").Pool(min(os.cpu_count() or 1, 16)) as pool:
        pool.map_async(only_verify, rows, chunksize=2).wait(COMPILE_SECONDS)


class Child:
    """A process that makes calls, and is started when there is one to make."""

    def __init__(self) -> None:
        self.pool: Any = None

    def call(self, seconds: float, function: Callable[..., Outcome], *arguments: Any) -> Outcome:
        self.pool = self.pool or multiprocessing.get_context("spawn").Pool(1)
        try:
            outcome: Outcome = self.pool.apply_async(function, arguments).get(seconds)
        except multiprocessing.TimeoutError:
            outcome = Outcome(error=f"no answer in {seconds} s", crashed=True)
        if outcome.crashed:
            self.stop()
        return outcome

    def stop(self) -> None:
        if self.pool is not None:
            self.pool.terminate()
            self.pool = None


def report(
    rows: list[Row],
    run: Callable[[Row], Outcome],
    goals: dict[str, str],
    bandwidth: float = math.nan,
) -> int:
    """Prints Markdown tables, and returns the exit status."""

    def line(*cells: object) -> None:
        print("|", " | ".join(str(cell).replace("|", "\\|") for cell in cells), "|", flush=True)

    def head(*titles: str) -> None:
        line(*titles)
        print("|---" * len(titles) + "|")

    def figure(value: float, digits: int) -> str:
        return "" if math.isnan(value) else f"{value:.{digits}f}"

    def mean(values: list[float]) -> str:
        known = [value for value in values if not math.isnan(value)]
        return figure(statistics.geometric_mean(known), 3) if known else ""

    times = "Ours, us", "Peer, us", "Speed-up", "Share of bandwidth"
    head("Group", "Layer", "Size", *times, "Peer", "Error", "Configuration")
    timed: dict[str, list[tuple[float, float]]] = {row.group: [] for row in rows}
    configs: dict[tuple[str, str], str] = {}  # a problem's is logged only once
    failures: Counter[str] = Counter()
    crashes: Counter[str] = Counter()
    for row in rows:
        skipped = crashes[row.group] >= CRASHES_PER_GROUP
        outcome = Outcome(error="skipped, as this group keeps crashing") if skipped else run(row)
        crashes[row.group] += outcome.crashed
        failures[row.group] += bool(outcome.error)
        ratio, share = outcome.peer / outcome.ours, outcome.must_read / outcome.ours / bandwidth
        if not math.isnan(ratio):
            timed[row.group].append((ratio, share))
        key = row.name, row.size
        configs[key] = outcome.configs or configs.get(key, "")
        figures = [figure(seconds * 1e6, 1) for seconds in (outcome.ours, outcome.peer)]
        figures += figure(ratio, 3), figure(share, 3)
        line(
            row.group, row.name, row.size, *figures, outcome.peer_name, outcome.error, configs[key]
        )

    print()
    head(
        "Group",
        "Rows timed",
        "Rows failed",
        "Geometric mean",
        "Share of bandwidth",
        "Goal",
        "Worst",
    )
    for group, found in timed.items():
        means = mean([ratio for ratio, _ in found]), mean([share for _, share in found])
        line(
            group,
            len(found),
            failures[group],
            *means,
            goals[group],
            figure(min((x for x, _ in found), default=math.nan), 3),
        )
    return 1 if failures.total() else 0


def main(
    description: str, rows: list[Row], goals: dict[str, str], by_bandwidth: Collection[str] = ()
) -> int:
    """`goals` has every group. Those of `by_bandwidth` need the memory's to be measured."""
    parser = argparse.ArgumentParser(description=description)
    add = parser.add_argument
    add("--only", action="append", choices=goals, metavar="GROUP", help=", ".join(goals))
    add("--config", help="any part of a configuration, for every row")
    add("--rounds", type=int, default=4, help="turns for each side")
    add("--noise", action="store_true", help="time each peer against itself")
    add("--verify-only", action="store_true")
    flags = parser.parse_args(namespace=argparse.Namespace(device="cuda"))
    if flags.rounds < 1:
        parser.error("--rounds must be at least 1")
    if not torch.cuda.is_available():
        parser.error("PyTorch finds no GPU")
    rows = [row for row in rows if row.group in (flags.only or goals)]

    os.environ.setdefault("CUBLASLT_WORKSPACE_SIZE", "32768")  # KiB; PyTorch's 1 MiB slows it
    started, child = time.monotonic(), Child()
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__, "\n")
    try:
        compile_kernels(rows, flags)
        os.environ["GEMMLOOM_LOG"] = "1"  # for the next child
        bandwidth = math.nan
        if not flags.verify_only and any(row.group in by_bandwidth for row in rows):
            reading = child.call(ROW_SECONDS, time_reading, flags.device)
            bandwidth = reading.must_read / reading.ours
            print(reading.error or f"Memory is read at {bandwidth / 1e12:.3f} TB/s.", "\n")
        status = report(
            rows, lambda row: child.call(ROW_SECONDS, measure, row, flags), goals, bandwidth
        )
    finally:
        child.stop()
    print(f"\nIt took {time.monotonic() - started:.0f} s.")
    return status
