"""Shapes, strides and options, on NumPy arrays and so on the emulator."""

import os
import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import gemmloom

# One small kernel for each layout keeps compiling short.
SMALL = "pipeline=memory,stages=1,tile=32x32x16,swap=0,split_k=1,stream_k=0"


def integers(*shape, dtype=np.float32, seed=0):
    """Small enough that every product is exact."""
    return np.asarray(np.random.default_rng([seed, *shape]).integers(-4, 5, shape), dtype)


def expect_product(a, b, **options):
    found = gemmloom.matmul(a, b, config=SMALL, **options)
    assert type(found) is np.ndarray
    np.testing.assert_array_equal(found, np.matmul(a, b), strict=True)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((8,), (8,)),
        ((8,), (8, 4)),
        ((5, 8), (8,)),
        ((5, 8), (8, 4)),
        ((2, 3, 5, 8), (8, 4)),
        ((2, 3, 1, 8), (8, 4)),
        ((5, 8), (3, 8, 4)),
        ((8,), (2, 3, 8, 4)),
        ((2, 3, 5, 8), (8,)),
        ((2, 1, 5, 8), (3, 8, 4)),
        ((2, 1, 2, 5, 8), (1, 3, 1, 8, 4)),
        ((0, 8), (8, 4)),
        ((5, 0), (0, 4)),
        ((2, 5, 0), (2, 0, 4)),
        ((0, 5, 8), (1, 8, 4)),
    ],
)
def test_shapes_follow_matmul(a, b):
    expect_product(integers(*a), integers(*b, seed=1))


@pytest.mark.parametrize(
    ("given", "result"),
    [(np.float16, np.float16), (np.float16, np.float32), (np.float64, np.float64)],
)
def test_types(given, result):
    a, b = integers(9, 24, dtype=given), integers(24, 7, dtype=given)
    expected = (a @ b).astype(result)
    np.testing.assert_array_equal(gemmloom.matmul(a, b, out_dtype=result), expected, strict=True)
    out = np.empty_like(expected)
    assert gemmloom.matmul(a, b, out=out) is out
    np.testing.assert_array_equal(out, expected)


def scattered(draw, shape, repeats):
    """An array of this shape whose dimensions are shuffled, spread, reversed or repeated."""
    order = draw.sample(range(len(shape)), len(shape))
    steps = [draw.choice([1, 1, 1, 2, *([-1, 0] if repeats else [])]) for _ in shape]
    sizes = [extent * abs(step) if step else 1 for extent, step in zip(shape, steps, strict=True)]
    base = integers(*(sizes[i] for i in order), seed=draw.randrange(99))
    view = base.transpose(np.argsort(order)) if shape else base
    view = view[(*(slice(None, None, step or 1) for step in steps), ...)]
    return np.broadcast_to(view, shape) if 0 in steps else view


def test_drawn_strides_and_broadcasts():
    draw = random.Random(1)

    def broadcastable(shape):
        return [draw.choice([e, e, 1]) for e in shape[draw.randint(0, len(shape)) :]]

    for _ in range(300):
        batch = [draw.randint(1, 3) for _ in range(draw.randint(0, 3))]
        m, n, k = (draw.choice([1, 3, 4, 8]) for _ in range(3))
        a = scattered(draw, draw.choice([[*broadcastable(batch), m, k]] * 4 + [[k]]), True)
        b = scattered(draw, draw.choice([[*broadcastable(batch), k, n]] * 4 + [[k]]), True)
        shape = np.shape(a @ b)
        c = scattered(draw, broadcastable(shape), True)
        out = scattered(draw, shape, False)
        gemmloom.matmul(a, b, out=out, alpha=2, beta=-3, c=c, config=SMALL)
        story = [(x.shape, x.strides) for x in (a, b, c, out)]
        np.testing.assert_array_equal(out, 2 * (a @ b) - 3 * c, err_msg=str(story))


def test_overlapping_windows_are_read():
    expect_product(np.lib.stride_tricks.sliding_window_view(integers(20), 8), integers(8, 4))


@pytest.mark.parametrize("shape", [(5, 8), (2, 1, 5, 8)])
def test_c_may_be_out(shape):
    a, b = integers(*shape), integers(3, 8, 4)
    out = np.ones_like(a @ b)
    gemmloom.matmul(a, b, out=out, beta=1, c=out, config=SMALL)
    np.testing.assert_array_equal(out, a @ b + 1)


def test_a_repeated_call_sees_new_data_and_every_change():
    a, b, c, out = integers(8, 8), integers(8, 8, seed=1), integers(8, 8), integers(8, 8)
    for _ in range(2):
        a += 1
        for x, y, alpha, beta in [
            (a, b, 1, 0),
            (a.T, b, 1, 0),
            (a, b, 2, 0),
            (a, b, 2, 1),
            (a[:, :5], b[:5], 1, 0),
        ]:
            gemmloom.matmul(x, y, out=out, alpha=alpha, beta=beta, c=c, config=SMALL)
            np.testing.assert_array_equal(out, alpha * x @ y + beta * c)
        gemmloom.matmul(a, b, out=out, config=SMALL)
        np.testing.assert_array_equal(gemmloom.linear(a, b, out=out, config=SMALL), a @ b.T)
        np.testing.assert_array_equal(
            gemmloom.matmul(a[::-1], b, out=out, config=SMALL), a[::-1] @ b
        )
    with pytest.raises(ValueError, match="unknown key"):
        gemmloom.matmul(a, b, out=out, config="tyle=1")
    with pytest.raises(TypeError, match="out_dtype"):
        gemmloom.matmul(a, b, out=out, config=SMALL, out_dtype=np.float64)


def test_c_is_not_read_when_beta_is_zero():
    expect_product(integers(5, 8), integers(8, 4), c=np.full((5, 4), np.nan, np.float32), beta=0)


def test_out_may_lie_beside_an_input():
    both, b = integers(5, 12), integers(8, 4)
    gemmloom.matmul(both[:, :8], b, out=both[:, 8:], config=SMALL)
    np.testing.assert_array_equal(both[:, 8:], both[:, :8] @ b)


@pytest.mark.parametrize("shape", [(8,), (5, 8), (2, 3, 8)])
def test_linear(shape):
    x, weight, bias = integers(*shape), integers(4, 8, seed=1), integers(4)
    np.testing.assert_array_equal(gemmloom.linear(x, weight, config=SMALL), x @ weight.T)
    np.testing.assert_array_equal(
        gemmloom.linear(x, weight, bias, config=SMALL), x @ weight.T + bias
    )


def test_precision_is_the_callers_choice():
    a, b = np.full((4, 8), 1 + 2**-15, np.float32), np.ones((4, 8), np.float32).T
    assert gemmloom.matmul(a, b)[0, 0] == 8 + 2**-12
    assert gemmloom.matmul(a, b, precision="tf32")[0, 0] == 8


class Bare:
    """Has DLPack as it was before version 1, and nothing else."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def test_any_dlpack_array_will_do():
    a, b, out = integers(5, 8), integers(8, 4), np.empty((5, 4), np.float32)
    gemmloom.matmul(Bare(a), Bare(b), out=Bare(out), config=SMALL)
    np.testing.assert_array_equal(out, a @ b)
    with pytest.raises(TypeError, match="pass out"):
        gemmloom.matmul(Bare(a), Bare(b))


def test_many_threads():
    def work(seed):
        for m in range(1, 9):
            expect_product(integers(m, 9, seed=seed), integers(9, 4))

    with ThreadPoolExecutor(8) as pool:
        list(pool.map(work, range(8)))


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_child_works():
    expect_product(integers(5, 8), integers(8, 4))
    child = os.fork()
    if child == 0:
        right = False
        try:
            expect_product(integers(5, 8).T, integers(5, 4))
            right = True
        finally:
            os._exit(0 if right else 1)
    assert os.waitpid(child, 0)[1] == 0
