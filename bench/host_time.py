#!/usr/bin/env python3
"""The host time of a repeated product with out=, beside torch.mm's. Needs a GPU."""

import statistics
import time
from collections.abc import Callable

import torch

import gemmloom

SHAPES = [(16, 256, 256), (1, 4096, 4096), (32, 4096, 14336), (512, 512, 512), (2048, 6144, 4096)]
CALLS = 200  # few enough that the launch queue never fills
ROUNDS = 31


def host_microseconds(product: Callable[..., object], *arrays: torch.Tensor) -> float:
    a, b, d = arrays
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(CALLS):
        product(a, b, out=d)
    return (time.perf_counter() - start) / CALLS * 1e6


def new_m_microseconds() -> list[float]:
    """The first call at each even M, after the odd ones have loaded the weight's kernels."""
    a, weight, d = (
        torch.randn(shape, device="cuda", dtype=torch.bfloat16)
        for shape in [(2048, 4096), (5120, 4096), (2048, 5120)]
    )
    times = []
    for m in [*range(1, 2048, 2), *range(2, 2048, 2)]:
        rows, b, out = a[:m], weight.T, d[:m]
        torch.cuda.synchronize()
        start = time.perf_counter()
        gemmloom.matmul(rows, b, out=out)
        times.append((time.perf_counter() - start) * 1e6)
    return times[1024:]


def main() -> None:
    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    print("| M x N x K | `gemmloom.matmul`, us | `torch.mm`, us | Ratio |\n|---|---|---|---|")
    for m, n, k in SHAPES:
        a, weight, d = (
            torch.randn(shape, device="cuda", dtype=torch.bfloat16)
            for shape in [(m, k), (n, k), (m, n)]
        )
        rounds = [
            [host_microseconds(product, a, weight.T, d) for product in (gemmloom.matmul, torch.mm)]
            for _ in range(ROUNDS)
        ]
        ours, theirs = (statistics.median(times) for times in zip(*rounds, strict=True))
        print(f"| {m} x {n} x {k} | {ours:.1f} | {theirs:.1f} | {ours / theirs:.2f} |")
    tenths = statistics.quantiles(new_m_microseconds(), n=10)
    print(f"\nA new M: {tenths[4]:.0f} us at the median, and nine in ten under {tenths[8]:.0f} us.")


if __name__ == "__main__":
    main()
