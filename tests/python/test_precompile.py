"""gemmloom.precompile, and the command that the package carries."""

import json
import os
import subprocess
import sys

import pytest

import gemmloom

PROGRAM = """
import sys, numpy, gemmloom
weight = numpy.ones((16, 40), numpy.float16)
for m in map(int, sys.argv[1:]):
    assert (gemmloom.linear(numpy.ones((m, 40), numpy.float16), weight) == 40).all()
"""


def python(*arguments, **variables):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=os.environ | {name: str(value) for name, value in variables.items()},
        capture_output=True,
        text=True,
        check=False,
    )


@pytest.fixture
def sheet(tmp_path):
    path = tmp_path / "-a sheet.csv"
    path.write_text("n,k\n8,8\n")
    return path


def test_a_recorded_run_is_widened_to_every_m(tmp_path):
    record, cache = tmp_path / "record.csv", tmp_path / "cache"
    assert python("-c", PROGRAM, 3, GEMMLOOM_RECORD=record).returncode == 0
    command = ["-m", "gemmloom", "precompile", record, "-m", "1..12", "--emulate", "--json"]
    assert json.loads(python(*command, GEMMLOOM_CACHE_DIR=cache).stdout)["compiled"] > 0

    served = python("-c", PROGRAM, *range(1, 13), GEMMLOOM_CACHE_DIR=cache, GEMMLOOM_LOG=1)
    assert served.returncode == 0, served.stderr
    assert "read from the cache" in served.stderr
    assert "compiled" not in served.stderr


def test_it_compiles_once_and_reports(sheet, capfd):
    try:
        first = gemmloom.precompile(sheet, m=range(1, 4), chip="h100")
    except ValueError as error:
        if "install" not in str(error).lower():
            raise
        pytest.skip("no NVRTC")
    assert (first["chip"], first["products"], first["emulated"]) == ("h100", 3, False)
    assert f"[{first['kernels']}/{first['kernels']}]" in capfd.readouterr().err

    again = gemmloom.precompile(str(sheet), m="1..3", chip="h100", progress=False)
    assert (again["kernels"], again["compiled"]) == (first["kernels"], 0)
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({}, "m is missing"),
        ({"m": -1}, "whole number"),
        ({"m": 1.5}, "whole number"),
        ({"m": range(0)}, "empty"),
        ({"m": range(1, 9, 2)}, "step"),
        ({"m": "1..9999999"}, "at most"),
        ({"m": 1, "chip": "z80"}, "unknown chip"),
        ({"m": 1, "chip": "--help"}, "chip"),
    ],
)
def test_bad_input_raises(sheet, options, cause):
    with pytest.raises(ValueError, match=cause):
        gemmloom.precompile(sheet, **options)


def test_a_missing_sheet_is_named(tmp_path):
    with pytest.raises(ValueError, match=r"absent\.csv"):
        gemmloom.precompile(tmp_path / "absent.csv")


def test_the_module_passes_on_the_commands_status():
    refused = python("-m", "gemmloom", "run", "--fast")
    assert refused.returncode == 2
    assert "--fast" in refused.stderr


EVERY_OPERATION = """
import gemmloom as g, numpy as n
ones = lambda *shape: n.ones(shape, n.float16)
x, ends = ones(3, 128), n.array([1, 3], n.int32)
weight = g.quantize(ones(16, 128), "fp8_e4m3", block=(1, 128))
g.linear(x, weight, input_format="fp8_e4m3", out_dtype="float16")
weight.dequantize()
g.linear(x, g.preshuffle(g.quantize(ones(16, 128), "nvfp4"), input_dtype="float16"))
g.grouped_linear(x, ones(2, 8, 128), offsets=ends)
g.moe(x, ones(2, 16, 128), ones(2, 128, 8), n.zeros((3, 2), n.int32), ones(3, 2))
g.matmul_list([(x, x.T), (x[:2], x.T)])
g.einsum("abc,dcb->da", ones(2, 3, 8), ones(4, 8, 3))
g.conv(ones(1, 8, 4, 4), ones(8, 8, 3, 3), padding=1)
"""


@pytest.mark.wide
def test_a_recording_names_every_kernel_of_every_operation(tmp_path):
    record, cache = tmp_path / "record.csv", tmp_path / "cache"
    recorded = python("-c", EVERY_OPERATION, GEMMLOOM_RECORD=record)
    assert recorded.returncode == 0, recorded.stderr
    done = python("-m", "gemmloom", "precompile", record, "--emulate", GEMMLOOM_CACHE_DIR=cache)
    assert done.returncode == 0, done.stderr
    served = python("-c", EVERY_OPERATION, GEMMLOOM_CACHE_DIR=cache, GEMMLOOM_LOG=1)
    assert served.stderr.count("read from the cache") > 12
    assert [line for line in served.stderr.splitlines() if "compiled" in line] == []
