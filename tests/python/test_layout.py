"""In each tree, a folder uses only those before it. docs/architecture.md says what each holds."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
KERNEL = "core arch block operand partitioner epilogue pipeline . helpers".split()
HOST = [
    *[f"src/{x}" for x in "support problem jit backend select plan operations api".split()],
    *[f"tools/{x}" for x in "check workload verify measure cli".split()],
    "python/native",
]


def includes(folder, files="**/*pp"):
    found = [
        (file, name)
        for file in (ROOT / folder).glob(files)
        for name in re.findall(r'^#include "(.*/.*)"', file.read_text(), re.MULTILINE)
    ]
    assert found or folder == "src/support"
    return found


def test_every_folder_has_a_place():
    folders = {str(x.relative_to(ROOT)) for top in ("src", "tools") for x in (ROOT / top).iterdir()}
    assert folders == set(HOST[:-1])


@pytest.mark.parametrize("folder", HOST)
def test_host_includes(folder):
    earlier = HOST[: HOST.index(folder) + 1]
    if folder == "python/native":
        earlier = [x for x in earlier if x.startswith("src/")]
    allowed = {"gemmloom", *[Path(x).name for x in earlier]}
    assert [pair for pair in includes(folder) if pair[1].split("/")[0] not in allowed] == []


@pytest.mark.parametrize("folder", KERNEL)
def test_kernel_includes(folder):
    allowed = {Path("gemmloom/kernel", x) for x in KERNEL[: KERNEL.index(folder) + 1]}
    found = includes(f"include/gemmloom/kernel/{folder}", "*.hpp")
    assert [pair for pair in found if Path(pair[1]).parent not in allowed] == []
