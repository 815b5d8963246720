"""What is done by running the packaged command."""

import json
import os
import subprocess
from pathlib import Path
from typing import Any, TypedDict

COMMAND = Path(__file__).parent / "bin" / "gemmloom"


def run_command(name: str, flags: dict[str, Any], *words: str) -> Any:
    """The command's JSON document. A flag's name has `_` for `-`. Bad input raises ValueError."""
    arguments = list(words)
    for key, value in flags.items():
        if value is not None and value is not False:
            arguments.append(f"-{key}" if len(key) == 1 else f"--{key.replace('_', '-')}")
            arguments += [] if value is True else [str(value)]
    done = subprocess.run(
        [COMMAND, name, *arguments, "--json"],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL if flags.get("quiet") else None,
        check=False,
    )
    if done.returncode == 2:
        raise ValueError(json.loads(done.stdout)["error"])
    if done.returncode != 0:
        raise RuntimeError(f"gemmloom {name} ended with status {done.returncode}")
    return json.loads(done.stdout)


def explain(
    m: int | None = None,
    n: int | None = None,
    k: int | None = None,
    **flags: str | float | os.PathLike[str] | None,
) -> dict[str, Any]:
    """Say why an M x K by K x N product gets its configuration. It needs no GPU.

    Args:
        m, n, k: The sizes. An operation such as a convolution has flags for its own.
        flags: Any flag of `gemmloom explain`, with `_` for `-`: `dtype="f16"`, `chip="mi355x"`,
            `b_dtype="int4"`, `bias=True`, `top=3`, `plot="roofline.svg"`.

    Returns:
        What `gemmloom explain --json` prints: `intensity`, `size_class`, `bound`, `config`,
        `predicted_us`, the ranked `candidates`, the `rejected` ones with their reasons, and more.

    Raises:
        TypeError: Only some of the sizes are given.
        ValueError: A size or a flag is bad. The message names the cause.
    """
    if 0 < (m, n, k).count(None) < 3:
        raise TypeError("explain takes all three sizes: m, n and k")
    document: dict[str, Any] = run_command("explain", {"m": m, "n": n, "k": k, **flags})
    return document


class Precompiled(TypedDict):
    chip: str
    emulated: bool
    products: int
    kernels: int
    compiled: int
    seconds: float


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
    if isinstance(m, range):
        if not m or m.step != 1:
            raise ValueError(f"m is {m}: a range must not be empty, and must have a step of 1")
        m = f"{m[0]}..{m[-1]}"
    flags = {"m": m, "chip": chip, "quiet": not progress}
    # An absolute path cannot be taken for a flag.
    result: Precompiled = run_command("precompile", flags, str(Path(sheet).absolute()))
    return result
