"""Fills the kernel cache ahead of time, by running the packaged command."""

import os
from pathlib import Path
from typing import TypedDict

from gemmloom._command import run_command


class Precompiled(TypedDict):
    chip: str
    emulated: bool
    products: int
    kernels: int
    compiled: int
    seconds: float


def _m_flag(m: int | range | str) -> str:
    if isinstance(m, range):
        if not m or m.step != 1:
            raise ValueError(f"m is {m}: a range must not be empty, and must have a step of 1")
        return f"{m[0]}..{m[-1]}"
    return str(m)


def precompile(
    sheet: str | os.PathLike[str],
    *,
    m: int | range | str | None = None,
    chip: str | None = None,
    progress: bool = True,
) -> Precompiled:
    """Compile every GPU kernel that a sheet's products need into the disk cache, on all cores.

    It needs no GPU, and does not start CUDA in this process.

    Args:
        sheet: A CSV file with a product in each row, such as one that GEMMLOOM_RECORD wrote.
        m: More values of M for every row: a number, `range(1, 4097)` or `"1..4096"`.
        chip: Such as "h100" or "mi300x". By default the present GPU, or else "h100".
        progress: Whether to print a line on stderr for each kernel.

    Returns:
        The counts of `products`, of `kernels` and of those that were `compiled` now, with the
        `chip` and the `seconds` taken.

    Raises:
        ValueError: The sheet or an argument is bad, or anything else that the message names
            stopped the work, such as a cache that cannot be written.
    """
    flags = []
    if m is not None:
        flags += ["-m", _m_flag(m)]
    if chip is not None:
        flags += ["--chip", str(chip)]
    if not progress:
        flags.append("--quiet")
    # An absolute path cannot be taken for a flag.
    arguments = [str(Path(sheet).absolute()), *flags]
    result: Precompiled = run_command("precompile", arguments, quiet=not progress)
    return result
