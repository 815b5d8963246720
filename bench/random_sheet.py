#!/usr/bin/env python3
"""Prints a sheet of random products, with sizes that are uniform in their logarithms."""

import argparse
import math
import random

MOST_MULTIPLY_ADDS = 4e11
# N and K of open models' layers.
LAYERS = [
    (6144, 4096), (4096, 4096), (28672, 4096), (4096, 14336), (10240, 8192), (8192, 28672),
    (5120, 2880), (4608, 3584), (3584, 18944), (2112, 7168), (7168, 2048), (9216, 3072),
    (3072, 3072), (1536, 8960), (8192, 5376), (5120, 13824), (2560, 9728), (19456, 2560),
    (24576, 4096), (4096, 12288), (7168, 5120), (5120, 25600), (2048, 6144), (16384, 2048),
]  # fmt: skip


def size(rng: random.Random, least: int, most: int, step: int = 1) -> int:
    return int(math.exp(rng.uniform(math.log(least), math.log(most)))) // step * step


def any_product(rng: random.Random) -> tuple[int, int, int, str]:
    while True:
        step = rng.choice([8, 64, 128, 128])  # most weights have round sizes
        m, n, k = size(rng, 1, 16384), size(rng, 256, 32768, step), size(rng, 256, 16384, step)
        if m * n * k < MOST_MULTIPLY_ADDS:
            return m, n, k, "rc"


def layer_or_gradient(rng: random.Random) -> tuple[int, int, int, str]:
    (n, k), tokens = rng.choice(LAYERS), size(rng, 200, 3500)
    forms = (tokens, n, k, "rc"), (tokens, k, n, "rr"), (n, k, tokens, "cr")
    return rng.choices(forms, (4, 1, 1))[0]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", type=int)
    parser.add_argument("count", type=int)
    parser.add_argument("--layers", action="store_true", help="real widths, at 200 to 3500 tokens")
    flags = parser.parse_args()
    source, draw = random.Random(flags.seed), layer_or_gradient if flags.layers else any_product
    print("m,n,k,layout")
    for _ in range(flags.count):
        print(*draw(source), sep=",")
