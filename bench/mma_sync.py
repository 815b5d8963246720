#!/usr/bin/env python3
"""Times the mma.sync pipelines beside an autotuned Triton kernel that is held to mma.sync.

The shapes are the `core` group of dense.csv, in bf16, with M cut to whole tiles, as that kernel
needs. Needs a GPU and Triton. pairing.py says how each row is verified and timed.
"""

import csv
import os
import sys
from functools import cache, partial
from itertools import product
from pathlib import Path
from typing import Any

os.environ["DISABLE_MMA_V3"] = "1"  # Triton's name for wgmma

import pairing
import torch
import triton
import triton_gemm
from pairing import Case, Row, Side
from torch import Tensor

import gemmloom

GOALS = dict.fromkeys(("async", "pingpong", "compute", "memory", "staggered"), "0.75")
TILES = [(128, 256, 8), (256, 128, 8), (128, 128, 4), (128, 128, 8), (128, 64, 4), (64, 128, 4)]


@cache
def tuned(m: int, n: int, k: int) -> Any:
    configs = [
        triton.Config({"tile_m": rows, "tile_n": columns, "tile_k": depth}, waves, stages)
        for (rows, columns, waves), depth, stages in product(TILES, (32, 64), (3, 4))
        if m % rows == n % columns == k % depth == 0
    ]
    # No result is cached, since the processes that fill the caches share the GPU.
    trial = partial(triton.testing.do_bench, warmup=3, rep=12)
    return triton.autotune(configs, key=[], do_bench=trial)(triton_gemm.product)


def by_triton(x: Tensor, weight: Tensor) -> Tensor:
    (m, k), n = x.shape, len(weight)
    y = x.new_empty(m, n)
    launch = tuned(m, n, k)[lambda tile: (m // tile["tile_m"] * (n // tile["tile_n"]),)]
    code = launch(x, weight, y, m, n, k, b_by_k=True).asm["ptx"]
    if "wgmma" in code or "mma.sync" not in code:
        raise RuntimeError("Triton did not keep to mma.sync")
    return y


def case(pipeline: str, sizes: list[int], device: str, config: str | None) -> Case:
    m, n, k = sizes
    x, weight = (torch.randn(rows, k, device=device, dtype=torch.bfloat16) for rows in (m, n))
    ours = partial(gemmloom.linear, config=f"pipeline={pipeline},{config or ''}")
    side = partial(Side, operands=(x, weight), nbytes=x.nbytes + weight.nbytes)
    peer = side(by_triton, name=f"Triton {triton.__version__}")
    return Case(side(ours), peer, lambda: x.float() @ weight.float().T)


def all_rows() -> list[Row]:
    with (Path(__file__).parent / "dense.csv").open() as sheet:
        lines = [line for line in csv.DictReader(sheet) if line["group"] == "core"]
    shapes = [(x["name"], [int(x["m"]) // 256 * 256, int(x["n"]), int(x["k"])]) for x in lines]
    return [
        Row(
            pipeline,
            name,
            " x ".join(map(str, sizes)),
            pairing.MIDDLE_TURN,
            partial(case, pipeline, sizes),
        )
        for pipeline in GOALS
        for name, sizes in shapes
    ]


if __name__ == "__main__":
    sys.exit(pairing.main(__doc__, all_rows(), GOALS))
