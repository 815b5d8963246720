"""All of the benchmarks in Python that needs no GPU."""

import argparse
import contextlib
import importlib
import os
import pickle
import runpy
import subprocess
import sys
import time
from functools import partial
from pathlib import Path
from unittest.mock import Mock

import pytest
import torch
from quantized_support import spread
from torch.nn import functional
from torch_support import peer

import gemmloom.torch

BENCH = Path(__file__).resolve().parents[2] / "bench"
ON_THE_HOST = argparse.Namespace(device="cpu", config=None, verify_only=True)
SCALED_MM = functional.scaled_mm


def scaled_mm(a, b, a_scale, a_kind, b_scale, b_kind, **options):
    """PyTorch has none on the host. Its rule for meta tensors checks the scales' layouts."""
    meta = [
        torch.empty_strided(t.shape, t.stride(), dtype=t.dtype, device="meta")
        for t in (a, b, a_scale, b_scale)
    ]
    dtype = SCALED_MM(*meta[:3], a_kind, meta[3], b_kind, **options).dtype
    if a_kind == functional.ScalingType.BlockWise1x128:
        a_scale, b_scale = spread(a_scale, a.shape, (1, 128)), spread(b_scale, b.shape, (128, 128))
    return ((a.float() * a_scale) @ (b.float() * b_scale)).to(dtype)


@pytest.fixture
def bench(monkeypatch):
    monkeypatch.syspath_prepend(BENCH)
    monkeypatch.setattr(functional, "scaled_mm", scaled_mm)
    monkeypatch.setattr(torch.backends.cudnn, "benchmark", False)  # so that it is put back
    return importlib.import_module("pairing")


@pytest.fixture
def graphs(bench, monkeypatch):
    """Calls run as they are captured, and every interval takes 16 ms."""
    monkeypatch.setattr(bench, "ROTATED_BYTES", 1)
    monkeypatch.setattr(bench, "CALLS_PER_GRAPH", 2)
    monkeypatch.setattr(bench, "LONG_GRAPH", 1)
    monkeypatch.setattr(torch.cuda, "CUDAGraph", Mock)
    monkeypatch.setattr(torch.cuda, "graph", contextlib.nullcontext)
    monkeypatch.setattr(torch, "Event", lambda *_, **__: Mock(elapsed_time=lambda _: 16.0))
    return argparse.Namespace(
        **vars(ON_THE_HOST) | {"verify_only": False, "noise": False, "rounds": 2}
    )


def quantized_row(group, m=24, n=256, k=256):
    return importlib.import_module("quantized").row_of(group, "tiny", m, n, k)


def first_rows_of_operations():
    """One for each group, at tiny sizes, as a child process would get it."""
    most = {"experts": 4, "top": 2, "batch": 2, "height": 6, "width": 8, "b": 2, "h": 2}
    rows = importlib.import_module("operations").all_rows(
        lambda sizes: {name: min(size, most.get(name, 16)) for name, size in sizes.items()}
    )
    return pickle.loads(pickle.dumps({row.group: row for row in reversed(rows)}))


@pytest.mark.wide
def test_every_group_verifies(bench):
    rows = {group: quantized_row(group) for group in importlib.import_module("quantized").GROUPS}
    rows |= first_rows_of_operations()
    errors = {group: bench.measure(row, ON_THE_HOST).error for group, row in rows.items()}
    assert errors == dict.fromkeys(rows, "")


@pytest.mark.wide
@pytest.mark.parametrize("group", ["block_decode", "row", "int4_decode"])
def test_a_row_is_timed_on_copies_of_its_operands(bench, graphs, monkeypatch, group):
    row = quantized_row(group)
    case = row.make("cpu", None)
    monkeypatch.setattr(bench, "ROTATED_BYTES", max(case.ours.nbytes, case.peer.nbytes) * 0.51)
    outcome = bench.measure(row, graphs)
    assert (outcome.error, outcome.peer) == ("", 0.008)
    assert 0.016 / 3 <= outcome.ours <= 0.008


@pytest.mark.parametrize(("long_graph", "calls"), [(0.01, 1), (0.02, 2)])
def test_only_a_short_graph_repeats_its_calls(bench, graphs, monkeypatch, long_graph, calls):
    monkeypatch.setattr(bench, "LONG_GRAPH", long_graph)
    assert len(bench.Replay(bench.Side(Mock(), (), 8), bench.SHORT_TURN).results) == calls


@pytest.mark.wide
def test_decoding_is_a_share_of_the_measured_bandwidth(bench, graphs, monkeypatch, capsys):
    monkeypatch.setattr(bench, "BANDWIDTH_SHAPE", (64, 64))
    reading = bench.time_reading("cpu")
    assert (reading.error, reading.ours, reading.must_read) == ("", 0.004, 8192)
    row = first_rows_of_operations()["decode_even"]
    run = lambda row: bench.measure(row, graphs)  # noqa: E731
    assert bench.report([row], run, {row.group: "goal"}, reading.must_read / reading.ours) == 0
    assert "| decode_even | 1 | 0 | 1.000 | 0.125 | goal |" in capsys.readouterr().out


def test_logged_choices_are_collected(bench, capfd):
    with bench.logged_configs() as configs:
        os.write(2, b"gemmloom: 1x2x3 on a chip: tile=8,a=b\ngemmloom: compiled\na warning\n")
    assert (configs, capfd.readouterr().err) == (["tile=8,a=b"], "a warning\n")


@pytest.mark.parametrize("spoil", [0.0, torch.nan])
def test_one_wrong_element_fails(bench, spoil):
    reference = torch.ones(1024, 1024)
    result = reference.clone()
    result[3, 5] = spoil
    with pytest.raises(ArithmeticError, match="1 elements"):
        bench.verify("it", bench.Side(None, (), 0), result, reference)


def test_a_failing_row_does_not_stop_the_rest(bench, capsys):
    bad_config = argparse.Namespace(**vars(ON_THE_HOST) | {"config": "tyle=1"})
    rows = [quantized_row("swiglu", 8, 16, 16)] * 3
    rows += [quantized_row("int8")] * 3
    outcomes = [bench.Outcome(1, 2), bench.measure(rows[1], bad_config), bench.Outcome(1, 8)]
    outcomes += [bench.Outcome(error="fault", crashed=True)] * 2
    assert bench.report(rows, lambda row: outcomes.pop(0), {"swiglu": "", "int8": ""}) == 1
    printed = capsys.readouterr().out
    for wanted in (
        "unknown key 'tyle'",
        "skipped",
        "| swiglu | 2 | 1 | 4.000 |",
        "| int8 | 0 | 3 |",
    ):
        assert wanted in printed


@pytest.mark.wide
def test_a_child_that_hangs_is_replaced(bench):
    child = bench.Child()
    try:
        assert child.call(0.1, time.sleep, 600).crashed
        assert child.call(600, bench.Outcome, 1.0, 2.0)[:3] == (1.0, 2.0, "")
    finally:
        child.stop()


@pytest.mark.parametrize(
    ("job", "side", "model"),
    [
        ("start", "swap", "Qwen3-30B-A3B"),
        ("steps", "enable", "Qwen3-8B"),
        ("eager_decode", "fp8", "Qwen3-30B-A3B"),
        ("experts", "swap", "gpt-oss-20b"),
        ("expert_memory", "always", "Mixtral-8x7B"),
        pytest.param("learning", "fp8_training", "small", marks=pytest.mark.wide),
        pytest.param("expert_training", "fp8_training", "Qwen3-30B-A3B", marks=pytest.mark.wide),
        pytest.param("lora", "enable", "Qwen3-8B", marks=pytest.mark.wide),
        pytest.param("vit", "enable", "ViT-B", marks=pytest.mark.wide),
        pytest.param("decode", "int4", "Qwen3-8B", marks=pytest.mark.wide),
    ],
)
def test_the_jobs_of_whole_models_run_on_gemmloom(job, side, model, calls):
    if job == "lora":
        peer("peft")
    jobs = runpy.run_path(str(BENCH / "model_jobs.py"))["Jobs"](model, side, 1, shrink=True)
    try:
        with torch.enable_grad():  # which a job may turn off
            for turn in getattr(jobs, job)().values():
                if not isinstance(turn, float):
                    turn.call()
    finally:
        gemmloom.torch.disable()
        torch.backends.cuda.matmul.allow_tf32 = False
    of_experts = "moe" if side in ("swap", "fp8") else "grouped_linear"
    assert ("product" if model in ("Qwen3-8B", "ViT-B") else of_experts) in calls


@pytest.mark.wide
def test_the_table_of_whole_models():
    command = [sys.executable, BENCH / "models.py", "--shrink", "--layers=1", "--rounds=1"]
    command += ["--model=Qwen3-8B", "--job=start", "--job=eager_prefill", "--side=swap"]
    rows = subprocess.check_output(command, text=True).splitlines()[4:]
    assert [row.split(" | ")[2] for row in rows] == ["swap, cold"] * 3 + ["swap, warm"] * 3 + [
        "swap"
    ]


def test_the_fastest_installed_rival_is_timed(bench, graphs, monkeypatch):
    rivals = importlib.import_module("rivals")

    def absent(*_):
        raise ImportError

    def by_reference(layer, _tokens):
        return [layer.reference] * 2

    monkeypatch.setattr(rivals.rivals, "named", lambda _, name: name)
    monkeypatch.setattr(rivals.rivals, "humming", absent)
    monkeypatch.setattr(rivals.rivals, "humming_experts", lambda _, *x: by_reference(*x))
    monkeypatch.setattr(rivals.rivals, "triton_experts", absent)
    monkeypatch.setattr(
        rivals.rivals,
        "deep_gemm",
        lambda w, _: lambda x, s: (x.float() * s.repeat_interleave(128, 1)) @ w.values().T,
    )
    sizes = rivals.Sizes(4, 2, 128, 128)
    for make, outcome in [
        ((rivals.experts, sizes._replace(is_gpt_oss=True), "mxfp4", True, 3, True), "Humming"),
        ((rivals.experts, sizes, "int4", False, 1, False), "Humming"),
        ((rivals.product, "fp8_e4m3", True, 3, 256, 256), "DeepGEMM"),
        (
            (rivals.experts, sizes, "bf16", False, 3, False),
            "ImportError: none of vllm is installed",
        ),
    ]:
        found = bench.measure(bench.Row("", "", "", 0.008, partial(*make)), graphs)
        assert (found.error or found.peer_name) == outcome
