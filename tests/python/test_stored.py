"""What users stored with the first release still opens whole."""

import csv
import json
import os
import subprocess
import sys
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


def test_the_operators_only_gain_arguments_with_defaults():
    def described(arguments):
        return [(x.name, str(x.type), x.default_value) for x in arguments]

    for line in (STORED / "schemas.txt").read_text().splitlines():
        old = torch._C.parse_schema(line)
        new = getattr(torch.ops.gemmloom, old.name.removeprefix("gemmloom::")).default._schema
        assert described(new.returns) == described(old.returns)
        for by_keyword in (False, True):
            before, now = (
                [x for x in s.arguments if x.kwarg_only == by_keyword] for s in (old, new)
            )
            assert described(now[: len(before)]) == described(before)
            assert all(x.has_default_value() for x in now[len(before) :])


def test_a_recording_grows(tmp_path):
    recording = tmp_path / "recording.csv"
    recording.write_bytes((STORED / "recording.csv").read_bytes())
    program = "import gemmloom as g, numpy as n; x = n.ones((8, 32), 'f')\n"
    program += "g.linear(x, g.quantize(x, 'nvfp4'))"
    environment = os.environ | {"GEMMLOOM_RECORD": str(recording)}
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
    old, new = rows("recording.csv"), list(csv.DictReader(recording.read_text().splitlines()))
    assert all(x.items() <= y.items() for x, y in zip(old, new[: len(old)], strict=True))
    assert [x["op"] or x["b_dtype"] for x in new[len(old) :]] == ["quantize", "fp4_e2m1"]
