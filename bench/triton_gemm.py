"""A plain tiled product in Triton: the peer of the pipelines in which each wave multiplies."""

from typing import Any

import triton
import triton.language as tl


def _product(
    a: tl.tensor, b: tl.tensor, d: tl.tensor, m: tl.tensor, n: tl.tensor, k: tl.tensor,
    tile_m: tl.constexpr, tile_n: tl.constexpr, tile_k: tl.constexpr, b_by_k: tl.constexpr,
) -> None:  # fmt: skip
    """Tiles must divide the sizes. With no edge to mask, it is at its fastest."""
    band = 8
    per_band = band * (n // tile_n)
    top = tl.program_id(0) // per_band * band
    height = min(m // tile_m - top, band)
    within = tl.program_id(0) % per_band
    first_row = ((top + within % height) * tile_m).to(tl.int64)  # a and d may pass 2^31 elements
    a += first_row * k
    d += first_row * n
    rows = tl.arange(0, tile_m)
    columns = within // height * tile_n + tl.arange(0, tile_n)
    depths = tl.arange(0, tile_k)
    a_offsets = rows[:, None] * k + depths[None, :]
    if b_by_k:
        b_offsets, b_step = columns[None, :] * k + depths[:, None], tile_k
    else:
        b_offsets, b_step = depths[:, None] * n + columns[None, :], tile_k * n
    tl.assume(k > 0)
    tl.assume(n > 0)
    sums = tl.zeros((tile_m, tile_n), tl.float32)
    for _ in range(k // tile_k):
        sums = tl.dot(tl.load(a + a_offsets), tl.load(b + b_offsets), sums)
        a += tile_k
        b += b_step
    tl.store(d + rows[:, None] * n + columns[None, :], sums.to(d.dtype.element_ty))


product = triton.jit(_product)


def compiled(target: tuple[str, object, int], tile: list[int], b_by_k: bool, **options: int) -> Any:
    """For bf16 matrices that are aligned and under 2 GiB. It needs no GPU."""
    constants = dict(zip(("tile_m", "tile_n", "tile_k"), tile, strict=True), b_by_k=b_by_k)
    types = dict.fromkeys("abd", "*bf16") | dict.fromkeys("mnk", "i32")
    near = [["tt.pointer_range", 32]] if target[0] == "hip" else []
    facts = {(i,): [["tt.divisibility", 16], *near * (i < 3)] for i in range(len(types))}
    signature = types | dict.fromkeys(constants, "constexpr")
    source = triton.compiler.ASTSource(product, signature, constants, facts)
    return triton.compile(source, triton.backends.compiler.GPUTarget(*target), options)
