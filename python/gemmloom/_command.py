"""Runs the packaged command."""

import json
import subprocess
from pathlib import Path
from typing import Any

COMMAND = Path(__file__).parent / "bin" / "gemmloom"


def run_command(name: str, arguments: list[str], *, quiet: bool = False) -> Any:
    """The command's JSON document. Bad input raises ValueError."""
    done = subprocess.run(
        [COMMAND, name, *arguments, "--json"],
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL if quiet else None,
        check=False,
    )
    if done.returncode == 2:
        raise ValueError(json.loads(done.stdout)["error"])
    if done.returncode != 0:
        raise RuntimeError(f"gemmloom {name} ended with status {done.returncode}")
    return json.loads(done.stdout)
