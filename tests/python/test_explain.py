"""`explain`, and a tuning file's effect on calls from Python."""

import json
import os
import subprocess
import sys

import pytest

import gemmloom


def test_gives_the_class_and_the_instruction():
    why = gemmloom.explain(8192, 8192, 8192, dtype="f16", chip="mi355x", top=3, bias=False)
    assert (why["intensity"], why["size_class"], why["bound"]) == (5461, "large", "compute")
    assert "mma=16x16x32" in why["config"]
    assert len(why["candidates"]) == 3
    assert why["candidates"][0]["config"] == why["config"]


def test_takes_switches_and_other_operations():
    assert "bias" in gemmloom.explain(16, 64, 64, bias=True, b_dtype="mxfp4")["product"]
    why = gemmloom.explain(height=8, width=8, channels=64, filters=32, kernel=3, padding=1)
    assert (why["m"], why["n"], why["k"]) == (64, 32, 576)


def test_lists_every_launch_and_so_each_copy():
    def kernels(*sizes, **fields):
        launches = gemmloom.explain(*sizes, chip="h100", **fields)["launches"]
        return [launch["kernel"].split("_")[1] for launch in launches]

    assert kernels(4096, 4096, 4096) == ["gemm"]
    assert kernels(4096, 4096, 4096, lda=4097) == ["pack", "gemm"]
    layer = kernels(tokens=8, hidden=256, width=128, experts=4, top_k=2)
    assert layer == ["route", "gemm", "gemm", "combine"]


def test_names_bad_input():
    with pytest.raises(ValueError, match="unknown chip 'h1000'"):
        gemmloom.explain(1, 1, 1, chip="h1000")
    with pytest.raises(ValueError, match="colour"):
        gemmloom.explain(1, 1, 1, colour="red")
    with pytest.raises(TypeError, match="all three"):
        gemmloom.explain(1, 1)


def test_a_call_uses_the_entry_for_its_product(tmp_path):
    config = "pipeline=pingpong,tile=64x32x16"
    entries = [
        {"chip": chip, "product": {"m": m, "n": 24, "k": 32, "dtype": "f32"}, "config": config}
        for chip in ("h100", "h200")
        for m in (1, 5)
    ]
    file = tmp_path / "tuning.json"
    file.write_text(json.dumps({"format_version": 1, "entries": entries}))
    program = """
import gemmloom, numpy as np
for m in (1, 5, 6):
    y = gemmloom.linear(np.ones((m, 32), "f4"), np.ones((24, 32), "f4"))
    assert (y == 32).all()
"""
    environment = os.environ | {"GEMMLOOM_TUNING_FILE": str(file), "GEMMLOOM_LOG": "1"}
    done = subprocess.run(
        [sys.executable, "-c", program], env=environment, capture_output=True, text=True, check=True
    )
    choices = [line for line in done.stderr.splitlines() if "x24x32 on" in line]
    assert ["pingpong" in line and "64x32x16" in line for line in choices] == [True, True, False]
    assert done.stderr.count("skipping what is tuned for") == 1
