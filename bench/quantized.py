#!/usr/bin/env python3
"""Times quantised and fused products beside their peers in PyTorch. Needs a Hopper GPU.

pairing.py says how each row is verified and timed.
"""

import sys
from functools import partial

import pairing
from quantized_cases import GROUPS, Shape


def row_of(group: str, name: str, m: int, n: int, k: int) -> pairing.Row:
    turn = pairing.LONG_TURN if m > 128 and m * n * k >= 2**31 else pairing.SHORT_TURN
    make = partial(GROUPS[group].make, Shape(m, n, k))
    return pairing.Row(group, name, f"{m} x {n} x {k}", turn, make)


if __name__ == "__main__":
    rows = [row_of(group, *shape) for group in GROUPS for shape in GROUPS[group].shapes]
    sys.exit(pairing.main(__doc__, rows, {name: str(GROUPS[name].goal) for name in GROUPS}))
