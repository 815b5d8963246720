#!/usr/bin/env python3
"""The host time of repeated calls, of a new M, and of a new weight. Needs a GPU."""

import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from functools import partial

import torch

import gemmloom

CALLS = 100  # few enough that the launch queue never fills
ROUNDS = 31
WEIGHTS = [(6144, 4096), (28672, 4096), (4096, 14336), (2112, 7168), (24576, 1536), (8192, 8192)]


def normal(*shape: int) -> torch.Tensor:
    return torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def microseconds(call: Callable[[], object], count: int = 1) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(count):
        call()
    return (time.perf_counter() - start) / count * 1e6


def launches(call: Callable[[], object]) -> int:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        torch.cuda.synchronize()
    return sum(event.device_type.name == "CUDA" for event in profile.events())


def repeated_calls() -> dict[str, Callable[..., object]]:
    x, weight, experts = normal(16, 1024), normal(1024, 1024), normal(8, 1024, 1024)
    coded = gemmloom.quantize(weight, "fp8_e4m3", block=(128, 128))
    ends = torch.arange(2, 18, 2, device="cuda", dtype=torch.int32)
    shares, ids = normal(16, 8).topk(2)
    images, filters = (normal(*shape, 64).movedim(-1, 1) for shape in [(2, 16, 16), (64, 3, 3)])
    return {
        "`torch.mm`": partial(torch.mm, x, weight.T),
        "`matmul`": partial(gemmloom.matmul, x, weight.T),
        "`linear` with `input_format`": partial(gemmloom.linear, x, coded, input_format="fp8_e4m3"),
        "`grouped_linear`": partial(gemmloom.grouped_linear, x, experts, offsets=ends),
        "`moe`": partial(gemmloom.moe, x, experts, normal(8, 1024, 512), ids, shares),
        "`conv`": partial(gemmloom.conv, images, filters, padding=1),
    }


def new_m_microseconds() -> list[float]:
    """The first call at each even M, after the odd ones have loaded the weight's kernels."""
    a, b, d = normal(2048, 4096), normal(5120, 4096).T, normal(2048, 5120)
    rows = [*range(1, 2048, 2), *range(2, 2048, 2)]
    return [microseconds(partial(gemmloom.matmul, a[:m], b, out=d[:m])) for m in rows][1024:]


def new_weight_microseconds() -> list[float]:
    """Those after the process's first call, which starts the library."""
    calls = [partial(gemmloom.linear, normal(16, k), normal(n, k)) for n, k in [(8, 8), *WEIGHTS]]
    return [microseconds(call) for call in calls][1:]


def main() -> None:
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    subprocess.run([sys.executable, __file__, "--fill-cache"], check=True)
    times = new_weight_microseconds()
    print(f"A new weight: {statistics.median(times):.0f} us, and {max(times):.0f} us at most.")
    tenths = statistics.quantiles(new_m_microseconds(), n=10)
    print(f"A new M: {tenths[4]:.0f} us at the median, and nine in ten under {tenths[8]:.0f} us.")

    calls = repeated_calls()
    forms = [each for call in calls.values() for each in (call, partial(call, out=call()))]
    rounds = [[microseconds(form, CALLS) for form in forms] for _ in range(ROUNDS)]
    medians = [statistics.median(times) for times in zip(*rounds, strict=True)]
    print("| Call | Launches | us | With `out`, us |\n|---|---|---|---|")
    for (name, call), new, with_out in zip(calls.items(), medians[::2], medians[1::2], strict=True):
        print(f"| {name} | {launches(call)} | {new:.1f} | {with_out:.1f} |")


if __name__ == "__main__":
    new_weight_microseconds() if "--fill-cache" in sys.argv else main()
