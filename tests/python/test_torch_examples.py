"""The Python examples, and a real model with its layers swapped."""

import runpy
import sys
from pathlib import Path

import pytest
import torch

import gemmloom.torch

EXAMPLES = Path(__file__).resolve().parents[2] / "examples"


def last_words(example, monkeypatch, capsys):
    """Runs an example, and returns the number that ends each line of its output."""
    monkeypatch.setattr(sys, "argv", [example])
    runpy.run_path(str(EXAMPLES / example), run_name="__main__")
    return [float(line.split()[-1]) for line in capsys.readouterr().out.splitlines()]


def test_llama(monkeypatch, capsys, calls):
    swapped, difference = last_words("llama.py", monkeypatch, capsys)
    assert swapped == 2 * 7 + 1
    assert difference < 0.01
    assert calls


def test_train(monkeypatch, capsys, calls):
    losses = last_words("train.py", monkeypatch, capsys)
    assert losses[-1] < losses[0] / 3
    assert len(calls) == 5 * len(losses)


@pytest.mark.wide
def test_a_real_model_is_as_near_to_float32_as_the_original(calls):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    load = runpy.run_path(str(EXAMPLES / "llama.py"))["load"]
    try:
        model, tokens = load(name)
    except OSError as error:
        pytest.skip(f"{name} cannot be had: {error}")
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model, tokens = model.to(device), tokens.to(device)

    with torch.no_grad():
        exact = load(name)[0].to(device, torch.float32)(tokens).logits
        original = model(tokens).logits.float()
        swapped = gemmloom.torch.swap_linears(model)(tokens).logits.float()

    assert sum(type(layer) is gemmloom.torch.Linear for layer in model.modules()) == 30 * 7 + 1
    assert len(calls) >= 30 * 4 + 1
    theirs, ours = ((logits - exact) for logits in (original, swapped))
    for label, error in (("original", theirs), ("swapped", ours)):
        print(f"{label}: norm {error.norm() / exact.norm():.4f}, largest {error.abs().max():.3f}")
    assert ours.norm() <= 2 * theirs.norm()
    assert ours.abs().max() <= 2 * theirs.abs().max()
    assert swapped[0, -1].argmax() == exact[0, -1].argmax()
