#!/usr/bin/env python3
"""Prints a sheet of random products, with sizes that are uniform in their logarithms."""

import argparse
import math
import random

MOST_MULTIPLY_ADDS = 4e11


def draw(rng: random.Random) -> tuple[int, int, int]:
    def size(least: int, most: int, step: int) -> int:
        return int(math.exp(rng.uniform(math.log(least), math.log(most)))) // step * step

    while True:
        step = rng.choice([8, 64, 128, 128])  # most weights have round sizes
        m, n, k = size(1, 16384, 1), size(256, 32768, step), size(256, 16384, step)
        if m * n * k < MOST_MULTIPLY_ADDS:
            return m, n, k


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seed", type=int)
    parser.add_argument("count", type=int)
    flags = parser.parse_args()
    source = random.Random(flags.seed)
    print("m,n,k")
    for _ in range(flags.count):
        print(*draw(source), sep=",")
