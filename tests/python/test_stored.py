"""What users stored with the first release still opens whole."""

import csv
import json
import os
import subprocess
from pathlib import Path

import torch

import gemmloom.torch

STORED = Path(__file__).resolve().parents[1] / "stored"


def command(*arguments, **variables):
    """Its JSON. A skipped row, column or entry would leave a note."""
    program = Path(gemmloom.__file__).parent / "bin/gemmloom"
    done = subprocess.run(
        [program, *arguments, "--json"],
        env=os.environ | variables,
        capture_output=True,
        text=True,
        check=True,
    )
    assert done.stderr == ""
    return json.loads(done.stdout)


def rows(name):
    return list(csv.DictReader((STORED / name).read_text().splitlines()))


def test_pickles():
    stored = torch.load(STORED / "quantized.pt")
    assert len(stored) == 3
    for weight, values in stored.values():
        assert torch.equal(weight.dequantize(), values)
        if weight.shape[-1] == 64:
            assert torch.equal(gemmloom.linear(torch.eye(64), weight), values.T)


def test_exported_program():
    x, wanted = torch.load(STORED / "exported_values.pt")
    torch.testing.assert_close(torch.export.load(STORED / "exported.pt2").module()(x), wanted)


def test_recording():
    explained = command("explain", STORED / "recording.csv", "--chip", "h100")
    assert len(explained["products"]) == len(rows("recording.csv")) == 12


def test_results():
    compared = command("compare", STORED / "results.csv", STORED / "results.csv")
    found = sorted(product["new_us"] for product in compared["products"])
    assert found == sorted(float(row["time_us"]) for row in rows("results.csv"))


def test_tuning_file():
    entries = json.loads((STORED / "tuning.json").read_text())["entries"]
    explained = command(
        "explain",
        STORED / "sheet.csv",
        "--chip",
        entries[0]["chip"],
        GEMMLOOM_TUNING_FILE=str(STORED / "tuning.json"),
    )
    tuned = [product["config"] for product in explained["products"] if product["tuned"]]
    assert sorted(tuned) == sorted(entry["config"] for entry in entries)
