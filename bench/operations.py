#!/usr/bin/env python3
"""Times grouped products, layers of experts, convolutions and contractions beside PyTorch's.

Needs a Hopper GPU. All is in bfloat16, against references in float32, and pairing.py says how each
row is verified and timed. With even routing every expert has the same number of rows. With skewed
routing each row draws its expert, the r-th likeliest with a chance in proportion to 1 / r, and the
experts' order is shuffled. In a layer, each token takes the top of normal logits. All is seeded.
"""

import csv
import math
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pairing
import torch
from pairing import LONG_TURN, LOOSE, MIDDLE_TURN, SHORT_TURN, Case, Row, Side
from torch import Tensor
from torch.nn import functional

import gemmloom

Sizes = dict[str, int]

GOALS = {
    "prefill_even": "1.05",
    "prefill_skewed": "1.05",
    "decode_even": "a share of 0.9",
    "decode_skewed": "a share of 0.9",
    "moe": "1.2",
    "conv": "0.9",
    "conv_input_grad": "",
    "conv_weight_grad": "",
    "einsum": "1.0",
}
LAYERS = {
    "qwen3_30b_a3b": {"experts": 128, "top": 8, "hidden": 2048, "width": 768},
    "mixtral": {"experts": 8, "top": 2, "hidden": 4096, "width": 14336},
}


def normal(device: str, *shape: int, depth: int = 1) -> Tensor:
    """Scaled so that sums of `depth` terms stay near 1."""
    return torch.empty(shape, device=device, dtype=torch.bfloat16).normal_(std=depth**-0.5)


def routed(skewed: bool, experts: int, rows: int) -> Tensor:
    """How many rows each expert has."""
    if not skewed:
        return torch.bincount(torch.arange(rows) % experts, minlength=experts)
    draw = torch.Generator().manual_seed(0)
    chances = 1 / (torch.randperm(experts, generator=draw) + 1)
    return torch.multinomial(chances, rows, True, generator=draw).bincount(minlength=experts)


def grouped(skewed: bool, decode: bool, sizes: Sizes, device: str, config: str | None) -> Case:
    experts, m, n, k = (sizes[name] for name in ("experts", "m", "n", "k"))
    counts = routed(skewed, experts, m)
    x, weights = normal(device, m, k), normal(device, experts, n, k, depth=k)
    operands = x, weights, counts.cumsum(0).to(device, torch.int32)
    used = int(counts.count_nonzero()) * weights[0].nbytes

    def ours(x: Tensor, weights: Tensor, offsets: Tensor) -> Tensor:
        result: Tensor = gemmloom.grouped_linear(x, weights, offsets=offsets, config=config)
        return result

    def reference() -> Tensor:
        pairs = zip(x.split(counts.tolist()), weights, strict=True)  # type: ignore[no-untyped-call]
        return torch.cat([rows.float() @ weight.float().T for rows, weight in pairs])

    return Case(
        Side(ours, operands, x.nbytes + used),
        Side(lambda x, w, offsets: torch._grouped_mm(x, w.mT, offsets), operands, x.nbytes + used),
        reference,
        used if decode else math.nan,
    )


def swiglu(sums: Tensor) -> Tensor:
    gate, up = sums.chunk(2, -1)
    return functional.silu(gate) * up


def moe(sizes: Sizes, device: str, config: str | None) -> Case:
    tokens, experts, top = sizes["tokens"], sizes["experts"], sizes["top"]
    hidden, width = sizes["hidden"], sizes["width"]
    x = normal(device, tokens, hidden)
    gate_up = normal(device, experts, 2 * width, hidden, depth=hidden)
    down = normal(device, experts, hidden, width, depth=width)
    logits, ids = torch.randn(tokens, experts, device=device).topk(top)
    shares = logits.softmax(-1).bfloat16()
    places = torch.arange(tokens * top, device=device)
    numbers = torch.arange(experts, device=device)

    def peer(x: Tensor, gate_up: Tensor, down: Tensor, ids: Tensor, shares: Tensor) -> Tensor:
        sorted_ids, order = ids.flatten().sort()
        offsets = torch.searchsorted(sorted_ids, numbers, right=True, out_int32=True)
        sums = torch._grouped_mm(x.index_select(0, order // top), gate_up.mT, offsets)
        rows = torch._grouped_mm(swiglu(sums), down.mT, offsets)
        rows = rows.index_select(0, torch.empty_like(order).scatter_(0, order, places))
        return (rows.view(tokens, top, hidden) * shares[..., None]).sum(1)

    def reference() -> Tensor:
        result = torch.zeros(tokens, hidden, device=device)
        for expert in range(experts):
            token, choice = torch.where(ids == expert)
            rows = swiglu(x[token].float() @ gate_up[expert].float().T) @ down[expert].float().T
            result.index_add_(0, token, rows * shares[token, choice, None])
        return result

    operands = x, gate_up, down, ids, shares
    used = len(set(ids.flatten().tolist())) * (gate_up[0].nbytes + down[0].nbytes)
    return Case(
        Side(partial(gemmloom.moe, config=config), operands, used, LOOSE),
        Side(peer, operands, used, LOOSE),
        reference,
    )


def conv(group: str, sizes: Sizes, device: str, config: str | None) -> Case:
    torch.backends.cudnn.benchmark = True
    batch, channels, filters = sizes["batch"], sizes["channels"], sizes["filters"]
    taps, stride, padding = sizes["kernel"], sizes["stride"], sizes["padding"]
    sides = sizes["height"], sizes["width"]
    reached = [(side + 2 * padding - taps) // stride + 1 for side in sides]
    x = normal(device, batch, *sides, channels).movedim(-1, 1)
    weight = normal(device, filters, taps, taps, channels, depth=taps * taps * channels)
    weight, dy = weight.movedim(-1, 1), normal(device, batch, *reached, filters).movedim(-1, 1)

    def ours(x: Tensor, weight: Tensor, dy: Tensor) -> Tensor:
        calls: dict[str, Callable[..., Tensor]] = {
            "conv": partial(gemmloom.conv, x, weight),
            "conv_input_grad": partial(gemmloom.conv_input_grad, dy, weight, x.shape),
            "conv_weight_grad": partial(gemmloom.conv_weight_grad, dy, x, weight.shape),
        }
        return calls[group](stride=stride, padding=padding, config=config)

    def peer(x: Tensor, weight: Tensor, dy: Tensor) -> Tensor:
        if group == "conv":
            return functional.conv2d(x, weight, None, stride, padding)
        wanted = [group == "conv_input_grad", group == "conv_weight_grad", False]
        gradients: list[Tensor] = torch.ops.aten.convolution_backward(
            dy, x, weight, None, [stride] * 2, [padding] * 2, [1, 1], False, [0, 0], 1, wanted
        )
        return gradients[wanted.index(True)]

    def reference() -> Tensor:
        with torch.backends.cudnn.flags(enabled=True, benchmark=False, allow_tf32=False):
            return peer(x.float(), weight.float(), dy.float())

    nbytes = x.nbytes + weight.nbytes + dy.nbytes  # two are read, and one like the third written
    return Case(
        Side(ours, (x, weight, dy), nbytes), Side(peer, (x, weight, dy), nbytes, LOOSE), reference
    )


def einsum(spec: str, sizes: Sizes, device: str, config: str | None) -> Case:
    terms = spec.partition("->")[0].split(",")
    a, b = (normal(device, *[sizes[index] for index in term]) for term in terms)
    nbytes = a.nbytes + b.nbytes
    return Case(
        Side(partial(gemmloom.einsum, spec, config=config), (a, b), nbytes),
        Side(lambda a, b: torch.einsum(spec, a, b).contiguous(), (a, b), nbytes, LOOSE),
        lambda: torch.einsum(spec, a.float(), b.float()),
    )


def sheet(name: str) -> list[dict[str, str]]:
    with (Path(__file__).parent / f"{name}.csv").open() as file:
        return list(csv.DictReader(file))


def all_rows(resized: Callable[[Sizes], Sizes] = dict) -> list[Row]:
    rows = []

    def add(group: str, name: str, sizes: Sizes, turn: float, make: Callable[..., Case]) -> None:
        sizes = resized(sizes)
        text = " ".join(f"{key}={value}" for key, value in sizes.items())
        rows.append(Row(group, name, text, turn, partial(make, sizes)))

    def numbers(line: dict[str, str]) -> Sizes:
        return {key: int(value) for key, value in line.items() if value.isdigit()}

    for line in sheet("grouped"):
        decode = line["group"] == "decode"
        for routing in ("even", "skewed"):
            make = partial(grouped, routing == "skewed", decode)
            turn = SHORT_TURN if decode else LONG_TURN
            add(f"{line['group']}_{routing}", line["name"], numbers(line), turn, make)
    for tokens, turn in ((16, SHORT_TURN), (4096, LONG_TURN)):
        for name, layer in LAYERS.items():
            add("moe", name, {"tokens": tokens, **layer}, turn, moe)
    for group in ("conv", "conv_input_grad", "conv_weight_grad"):
        for line in sheet("conv"):
            name = f"{line['group']}_{line['name']}"
            add(group, name, numbers(line), MIDDLE_TURN, partial(conv, group))
    for line in sheet("einsum"):
        sizes = {pair[0]: int(pair[2:]) for pair in line["sizes"].split()}
        add("einsum", line["name"], sizes, MIDDLE_TURN, partial(einsum, line["spec"]))
    return sorted(rows, key=lambda row: list(GOALS).index(row.group))


if __name__ == "__main__":
    sys.exit(pairing.main(__doc__, all_rows(), GOALS, ("decode_even", "decode_skewed")))
