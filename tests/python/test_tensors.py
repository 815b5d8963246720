"""Contractions and convolutions, against PyTorch and NumPy in float64."""

import random
import re

import numpy as np
import pytest
import torch
from quantized_support import activations
from torch.nn import functional
from torch_support import assert_equal, integers

import gemmloom

SEEDS = [0, *[pytest.param(seed, marks=pytest.mark.wide) for seed in (1, 2)]]


def scattered(draw, shape):
    """With its dimensions in any order in memory."""
    order = draw.sample(range(len(shape)), len(shape))
    return activations(*[shape[i] for i in order]).permute([order.index(i) for i in sorted(order)])


@pytest.mark.parametrize("seed", SEEDS)
def test_any_contraction(seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    sizes = {index: draw.randint(1, 5) for index in "abcdef"}
    left, right = ("".join(draw.sample("abcdef", draw.randint(2, 4))) for _ in range(2))
    present = sorted(set(left + right))
    spec = f"{left},{right}->{''.join(draw.sample(present, len(present) - 1))}"
    a, b = (scattered(draw, [sizes[index] for index in term]) for term in (left, right))
    wanted = torch.einsum(spec, a.double(), b.double())
    c = integers(wanted.shape[-1])
    found = gemmloom.einsum(spec, a, b, out_dtype=torch.float32, alpha=2, beta=-1, c=c)
    assert found.is_contiguous()
    assert_equal(found.double(), 2 * wanted - c)


def test_numpy_with_reversed_and_repeated_elements():
    a, b = integers(3, 5, 8).numpy()[:, ::-1], integers(1, 8, 4).expand(3, 8, 4).numpy()
    out = np.ones((3, 5, 4), np.float32)
    assert gemmloom.einsum("...ik,...kj", a, b, out=out, c=out, beta=1) is out
    np.testing.assert_array_equal(out, a @ b + 1)


@pytest.mark.parametrize("seed", SEEDS)
def test_any_convolution_and_its_gradients(seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    axes, groups, last = (seed + 1) % 3 + 1, 1 + seed % 2, seed % 4 < 2

    def each(least, most):
        return [draw.randint(least, most) for _ in range(axes)]

    def laid_out(*shape):
        tensor = activations(*shape)
        return tensor.movedim(1, -1).contiguous().movedim(-1, 1) if last else tensor

    steps = {"stride": each(1, 2), "padding": each(0, 2), "dilation": each(1, 2), "groups": groups}
    x, weight = laid_out(2, 8 * groups, *each(5, 7)), laid_out(8 * groups, 8, *each(2, 3))
    exact = [tensor.double().requires_grad_() for tensor in (x, weight)]
    sums = getattr(functional, f"conv{axes}d")(*exact, **steps)
    bias, residual, dy = integers(8 * groups), integers(*sums.shape[1:]), laid_out(*sums.shape)
    options = {**steps, "out_dtype": torch.float32}
    found = [
        gemmloom.conv(x, weight, bias, activation="relu", residual=residual, **options),
        gemmloom.conv_input_grad(dy, weight, x.shape, **options),
        gemmloom.conv_weight_grad(dy, x, weight.shape, **options),
    ]
    y = (sums + bias.view(-1, *[1] * axes)).relu() + residual
    wanted = [y, *torch.autograd.grad(sums, exact, dy.double())]
    assert_equal([tensor.double() for tensor in found], wanted)
    assert all((tensor.movedim(1, -1) if last else tensor).is_contiguous() for tensor in found)


def test_a_numpy_image_stays_channels_last():
    x, weight = integers(1, 5, 5, 4).movedim(-1, 1), integers(8, 4, 3, 3)
    gain = integers(8)
    scaled = gemmloom.Epilogue("acc * gain", gain=gain.numpy())
    found = gemmloom.conv(x.numpy(), weight.numpy(), padding=1, activation=scaled)
    assert np.moveaxis(found, 1, -1).flags.c_contiguous
    wanted = functional.conv2d(x, weight, padding=1) * gain[:, None, None]
    np.testing.assert_array_equal(found, wanted.numpy(), strict=True)


A, X, W = integers(2, 3), integers(1, 4, 5, 5), integers(6, 4, 3, 3)
einsum, conv = gemmloom.einsum, gemmloom.conv
MISTAKES = [
    (lambda: einsum(A, A, A), TypeError, "spec must be a string"),
    (lambda: einsum("ij,jk,kl", A, A), ValueError, "two operands"),
    (lambda: einsum("ij,jk", A, A), ValueError, "index 'j' is 3 in a and 2 in b"),
    (lambda: einsum("ij,kj->x", A, A), ValueError, "'x' is in neither"),
    (lambda: einsum("ij,kj", A, A.half()), TypeError, "they must have one type"),
    (lambda: einsum("ij,kj", A, A, beta=1), ValueError, "c must be given"),
    (lambda: einsum("ij,kj", A, A, c=[1]), TypeError, "c must be"),
    (lambda: einsum("ij,ij->ij", A, A, out=A), ValueError, "overlaps a"),
    (lambda: conv(X, W, dilation=3), ValueError, "the filter spans 7"),
    (lambda: conv(X, W, groups=2), ValueError, "the input has 4 channels"),
    (lambda: conv(X, W, stride=0), ValueError, "the stride is 0"),
    (lambda: conv(X, W, stride=2**70), ValueError, "out of range"),
    (lambda: conv(X, W, padding=0.5), TypeError, "padding must be made of whole numbers"),
    (lambda: conv(X, W, padding="full"), ValueError, "padding must be same or valid"),
    (lambda: conv(X, W, padding=()), ValueError, "padding has no values"),
    (lambda: conv(X, W, padding="same", stride=2), ValueError, "needs a stride of 1"),
    (lambda: conv(X, W, A[0]), ValueError, "bias has shape (3,), which does not broadcast"),
    (lambda: gemmloom.conv_input_grad(X, W, X.shape), ValueError, "but needs (1, 6, 3, 3)"),
    (lambda: gemmloom.conv_weight_grad(X, X, W), TypeError, "weight_shape must be made of"),
]


@pytest.mark.parametrize(("call", "error", "words"), MISTAKES)
def test_a_mistake_is_named(call, error, words):
    with pytest.raises(error, match=re.escape(words)):
        call()
