"""gemmloom as the kernel of PyTorch's own products."""

import warnings

import pytest
import torch
from model_support import DEVICE, TOKENS, assert_near, small
from torch import nn
from torch.utils.flop_counter import FlopCounterMode
from torch_support import assert_equal, integers, with_integers

from gemmloom.torch import disable, enable


def bf16(*shape, grad=False):
    return integers(*shape, dtype=torch.bfloat16, device=DEVICE, grad=grad)


A, B, C, ROW = bf16(5, 24), bf16(24, 16), bf16(5, 16), bf16(16)


@pytest.mark.parametrize(
    "call",
    [
        lambda: A @ B,
        lambda: B.T @ A.T,
        lambda: torch.mm(A, B, out=torch.empty_like(C)),
        lambda: torch.addmm(ROW, A, B),
        lambda: torch.addmm(ROW, A, B, beta=2, alpha=-1),
        lambda: torch.addmm(C[:, :1], A, B, alpha=0.5),
        lambda: torch.addmm(C[0, 0], A, B),
        lambda: torch.addmm(C * torch.nan, A, B, beta=0),
        lambda: torch.addmm(C, A, B, out=torch.empty_like(C)),
        lambda: torch.bmm(A.expand(3, -1, -1), B.expand(3, -1, -1)),
        lambda: torch.bmm(A[None], B[None], out=torch.empty_like(C)[None]),
        lambda: nn.functional.linear(A.half()[None], B.half().T, ROW.half()),
        lambda: torch.einsum("mk,kn->nm", A, B),
    ],
)
def test_products_are_ours_and_the_same(call, calls):
    wanted = call()
    with enable():
        assert_equal(call(), wanted)
    assert calls == ["product"]


@pytest.mark.parametrize(
    "call",
    [
        lambda: A.float() @ B.float(),
        lambda: A.double() @ B.double(),
        lambda: A.cfloat() @ B.cfloat().conj(),
        lambda: torch.mm(A, B, out=C.new_empty(0)),
        lambda: torch.addmm(C, A, B, alpha=0),
        lambda: A[:0] @ B,
    ],
)
def test_the_rest_stays_pytorchs(call, calls):
    wanted = call()
    with enable():
        assert_equal(call(), wanted)
    assert calls == []


@pytest.mark.parametrize(
    "call",
    [
        lambda: torch.mm(A, A),
        lambda: torch.mm(A[None], B),
        lambda: torch.mm(A, B.half()),
        lambda: torch.mm(A, B, out=C.float()),
        lambda: torch.bmm(A[None], B.expand(3, -1, -1)),
        lambda: torch.addmm(C[None], A, B),
        lambda: torch.addmm(ROW[1:], A, B),
    ],
)
def test_errors_are_pytorchs(call, calls):
    with pytest.raises(RuntimeError) as wanted:
        call()
    with enable(), pytest.raises(RuntimeError) as found:
        call()
    assert str(found.value) == str(wanted.value)


def test_it_nests_and_is_undone_without_a_warning(calls):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        enable()
        with enable():
            A @ B
        A @ B
        disable()
        disable()
        A @ B
    assert len(calls) == 2


def test_a_chip_that_is_not_tuned_keeps_its_kernels(calls, monkeypatch):
    monkeypatch.delenv("GEMMLOOM_EMULATE")
    with enable():
        A.cpu() @ B.cpu()
    assert calls == []


@pytest.mark.parametrize("compiled", [False, True])
def test_training_under_autocast(compiled, calls):
    layer, x = (
        with_integers(nn.Linear(32, 48)).to(DEVICE),
        integers(40, 32, device=DEVICE, grad=True),
    )

    def step(forward):
        with torch.autocast(DEVICE, torch.bfloat16):
            y = forward(x)
        return y, *torch.autograd.grad(y, (x, *layer.parameters()), torch.ones_like(y))

    wanted = step(layer)
    with enable():
        assert_equal(step(torch.compile(layer, backend="aot_eager") if compiled else layer), wanted)
    assert len(calls) == 3


def test_tools_see_the_operators_that_they_know(calls):
    with enable(), FlopCounterMode(display=False) as counter:
        A @ B
    assert (counter.get_total_flops(), calls) == (2 * 5 * 24 * 16, ["product"])


def test_a_whole_model_forward_and_backward(calls):
    model = small("qwen3")

    def gradients():
        loss = model(TOKENS, labels=TOKENS).loss
        return torch.cat([x.flatten() for x in torch.autograd.grad(loss, model.parameters())])

    wanted = gradients()
    with enable():
        assert_near(gradients(), wanted)
    assert len(calls) == 3 * 8
