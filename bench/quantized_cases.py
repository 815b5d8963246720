"""The quantised and fused products that quantized.py times, each with its peer and its reference.

Codes are drawn and decoded by PyTorch, so that the reference owes nothing to gemmloom.
"""

import csv
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
from pairing import LOOSE, ROUNDED_ONCE, Case, Side
from torch import Tensor
from torch.nn import functional

import gemmloom

LLAMA_3_70B = {
    "llama3_70b_qkv": (10240, 8192),
    "llama3_70b_o": (8192, 8192),
    "llama3_70b_gate_up": (57344, 8192),
    "llama3_70b_down": (8192, 28672),
}
E2M1 = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0]


class Shape(NamedTuple):
    m: int
    n: int
    k: int


def spread(scale: Tensor, shape: torch.Size, block: tuple[int | None, int | None]) -> Tensor:
    """Each element's scale."""
    for dim, side in enumerate(block):
        if side is not None:
            scale = scale.repeat_interleave(side, dim).narrow(dim, 0, shape[dim])
    return scale.float()


def values_of(array: gemmloom.Quantized) -> Tensor:
    codes: Tensor = array.data.float()
    return codes * spread(array.scale, codes.shape, array.block)


def eight_bit(rows: int, k: int, format: str, block: Any, device: str) -> gemmloom.Quantized:
    normal = torch.randn(rows, k, device=device)
    if format == "int8":
        data = (normal * 36).round().clamp(-127, 127).to(torch.int8)
    else:
        data = (normal * 128).clamp(-448, 448).to(torch.float8_e4m3fn)
    grid = [-(-extent // (side or extent)) for extent, side in zip((rows, k), block, strict=True)]
    # Those of activations in blocks are column-major, as cuBLASLt needs them.
    scale = (torch.rand(grid[::-1], device=device) + 0.5).T / 256
    if block != (1, 128):
        scale = scale.flatten().view(grid)  # PyTorch checks the strides of sides of 1 too
    return gemmloom.Quantized(data, scale, format=format, block=block)


def fp8(recipe: str, fast: bool, row: Shape, device: str, config: str | None) -> Case:
    kinds = functional.ScalingType
    x_block, x_kind, w_block, w_kind = {
        "block": ((1, 128), kinds.BlockWise1x128, (128, 128), kinds.BlockWise128x128),
        "tensor": ((None, None), kinds.TensorWise, (None, None), kinds.TensorWise),
        "row": ((1, None), kinds.RowWise, (1, None), kinds.RowWise),
    }[recipe]
    x = eight_bit(row.m, row.k, "fp8_e4m3", x_block, device)
    w = eight_bit(row.n, row.k, "fp8_e4m3", w_block, device)
    if recipe == "block":  # K's blocks come first, padded to a multiple of 4
        w_scale = functional.pad(w.scale, (0, -w.scale.shape[1] % 4)).contiguous().T
    else:
        w_scale = w.scale.flatten()[None]

    def peer(a: Tensor, b: Tensor, a_scale: Tensor, b_scale: Tensor) -> Tensor:
        return functional.scaled_mm(a, b.T, a_scale, x_kind, b_scale, w_kind, use_fast_accum=fast)

    ours = partial(gemmloom.linear, precision="fast_sums" if fast else "exact", config=config)
    nbytes, limit = (row.m + row.n) * row.k, LOOSE if fast else ROUNDED_ONCE
    return Case(
        Side(ours, (x, w), nbytes, limit),
        Side(peer, (x.data, w.data, x.scale, w_scale), nbytes, limit),
        lambda: values_of(x) @ values_of(w).T,
    )


def int8(row: Shape, device: str, config: str | None) -> Case:
    """Ours also scales its sums and writes bfloat16. The peer writes them as int32."""
    x, w = (eight_bit(rows, row.k, "int8", (1, None), device) for rows in (row.m, row.n))
    nbytes = (row.m + row.n) * row.k
    return Case(
        Side(partial(gemmloom.linear, config=config), (x, w), nbytes),
        Side(
            lambda a, b: torch._int_mm(a, b.T),
            (x.data, w.data),
            nbytes,
            values=lambda sums: sums * x.scale * w.scale.T,
        ),
        lambda: values_of(x) @ values_of(w).T,
    )


def four_bit(format: str, row: Shape, device: str, config: str | None) -> Case:
    x = torch.randn(row.m, row.k, device=device, dtype=torch.bfloat16)
    data = torch.randint(256, (row.n, row.k // 2), device=device, dtype=torch.uint8)
    group = {"int4": 128, "mxfp4": 32, "nvfp4": 16}[format]
    grid = row.n, row.k // group
    table, outer = E2M1 + [-value for value in E2M1], None
    if format == "int4":
        table = [code - 8.0 for code in range(16)]
        factors = scale = ((torch.rand(grid, device=device) + 0.5) / 256).bfloat16()
    elif format == "nvfp4":
        scale = (torch.rand(grid, device=device) * 384 + 64).to(torch.float8_e4m3fn)
        outer = torch.tensor(2.0**-15, device=device)
        factors = (scale.float() * outer).bfloat16()
    else:
        scale = torch.randint(118, 122, grid, device=device, dtype=torch.uint8)
        factors = torch.exp2(scale.float() - 127).bfloat16()
    pairs = [[table[byte & 15], table[byte >> 4]] for byte in range(256)]
    codes = torch.tensor(pairs, device=device, dtype=torch.bfloat16)[data.int()]
    dense = (codes.view(*grid, group) * factors[..., None]).view(row.n, row.k)
    weight = gemmloom.Quantized(data, scale, format=format, block=(1, group), outer_scale=outer)
    weight = gemmloom.preshuffle(weight)
    return Case(
        Side(partial(gemmloom.linear, config=config), (x, weight), x.nbytes + data.nbytes),
        Side(functional.linear, (x, dense), x.nbytes + dense.nbytes),
        lambda: x.float() @ dense.float().T,
    )


def swiglu(row: Shape, device: str, config: str | None) -> Case:
    x = torch.randn(row.m, row.k, device=device, dtype=torch.bfloat16)
    weight = torch.randn(row.n, row.k, device=device, dtype=torch.bfloat16) * row.k**-0.5

    def eager(x: Tensor, weight: Tensor) -> Tensor:
        gate, up = functional.linear(x, weight).chunk(2, -1)
        return functional.silu(gate) * up

    ours = partial(gemmloom.linear, gate="halves", activation="silu", config=config)
    nbytes = x.nbytes + weight.nbytes
    return Case(
        Side(ours, (x, weight), nbytes),
        Side(eager, (x, weight), nbytes, LOOSE),
        lambda: eager(x.float(), weight.float()),
    )


class Group(NamedTuple):
    make: Callable[[Shape, str, str | None], Case]
    shapes: list[tuple[str, int, int, int]]
    goal: float  # for the geometric mean of the peer's time over ours


def sheet(*groups: str) -> list[tuple[str, int, int, int]]:
    with (Path(__file__).parent / "quantized.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["group"] in groups]
    return [(row["name"], int(row["m"]), int(row["n"]), int(row["k"])) for row in rows]


def llama(*tokens: int) -> list[tuple[str, int, int, int]]:
    return [(name, m, n, k) for m in tokens for name, (n, k) in LLAMA_3_70B.items()]


GROUPS = {
    "block_decode": Group(partial(fp8, "block", False), sheet("decode"), 1.30),
    "block_prefill": Group(partial(fp8, "block", False), sheet("prefill"), 1.17),
    "tensor": Group(partial(fp8, "tensor", False), sheet("decode", "prefill"), 0.98),
    "tensor_fast": Group(partial(fp8, "tensor", True), sheet("decode", "prefill"), 0.98),
    "row": Group(partial(fp8, "row", False), sheet("decode", "prefill"), 0.98),
    "row_fast": Group(partial(fp8, "row", True), sheet("decode", "prefill"), 0.98),
    "int8": Group(int8, sheet("prefill"), 1.3),
    "int4_decode": Group(partial(four_bit, "int4"), llama(1, 16), 2.8),
    "int4_prefill": Group(partial(four_bit, "int4"), llama(4096), 0.85),
    "mxfp4_decode": Group(partial(four_bit, "mxfp4"), llama(1, 16), 2.8),
    "mxfp4_prefill": Group(partial(four_bit, "mxfp4"), llama(4096), 0.85),
    "nvfp4_decode": Group(partial(four_bit, "nvfp4"), llama(1, 16), 2.5),
    "nvfp4_prefill": Group(partial(four_bit, "nvfp4"), llama(4096), 0.85),
    "swiglu": Group(swiglu, [("llama3_8b_gate_up", 2048, 28672, 4096)], 1.25),
}
