"""What the PyTorch tests share."""

import importlib
import os

import pytest
import torch


def peer(module):
    """CI must have these packages. Elsewhere their tests skip."""
    required = os.environ.get("GEMMLOOM_REQUIRE_FORMAT_PACKAGES")
    return importlib.import_module(module) if required else pytest.importorskip(module)


def integers(*shape, dtype=torch.float32, device="cpu", grad=False):
    """Small enough for the products of the tests to be exact."""
    return torch.randint(-2, 3, shape).to(device, dtype).requires_grad_(grad)


def with_integers(model):
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.copy_(integers(*parameter.shape))
    return model


def assert_equal(found, wanted):
    torch.testing.assert_close(found, wanted, rtol=0, atol=0)


def indices(*values, device="cpu"):
    return torch.tensor(values, dtype=torch.int32, device=device)


def by_groups(x, weights, bias=None, *, offsets=None, counts=None, fill=0):
    """grouped_linear in float64, with `fill` in the rows of no group."""
    result = x.new_full((*x.shape[:-1], weights.shape[1]), fill, dtype=torch.float64)
    end = 0
    for expert, size in enumerate((counts if offsets is None else offsets).tolist()):
        if offsets is None:
            rows = expert, slice(max(size, 0))
        else:
            rows = slice(end, end := max(end, size))
        sums = x[rows].double() @ weights[expert].double().T
        result[rows] = sums if bias is None else sums + bias[expert].double()
    return result


def swiglu(sums):
    gate, up = sums.chunk(2, -1)
    return torch.nn.functional.silu(gate) * up


def expert_layer(x, gate_up, down, ids, shares, gated=swiglu, gate_up_bias=None, down_bias=None):
    """moe in float64: every expert sees every token."""
    sums = x.double() @ gate_up.double().mT
    hidden = gated(sums if gate_up_bias is None else sums + gate_up_bias[:, None])
    rows = hidden @ down.double().mT + (0 if down_bias is None else down_bias[:, None])
    chosen = ids == torch.arange(len(down), device=x.device)[:, None, None]
    return (rows * (chosen * shares.double()).sum(-1, keepdim=True)).sum(0)


torch.manual_seed(0)
