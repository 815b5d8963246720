"""Says why a product gets its configuration, by running the packaged command."""

import os
from typing import Any

from gemmloom._command import run_command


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
    sizes = {"-m": m, "-n": n, "-k": k}
    if 0 < sum(size is None for size in sizes.values()) < len(sizes):
        raise TypeError("explain takes all three sizes: m, n and k")
    arguments = []
    for flag, value in (
        sizes | {"--" + name.replace("_", "-"): flags[name] for name in flags}
    ).items():
        if value is True:
            arguments.append(flag)
        elif value is not None and value is not False:
            arguments += [flag, str(value)]
    document: dict[str, Any] = run_command("explain", arguments)
    return document
