"""The bias, activations, the residual, the gate and users' expressions, on NumPy arrays."""

import math

import numpy as np
import pytest

import gemmloom
from gemmloom import Epilogue

DRAW = np.random.default_rng(0)
ACTIVATIONS = {
    "relu": lambda z: np.maximum(z, 0),
    "gelu": lambda z: z * (1 + np.vectorize(math.erf)(z / math.sqrt(2))) / 2,
    "gelu_tanh": lambda z: z * (1 + np.tanh(math.sqrt(2 / math.pi) * (z + 0.044715 * z**3))) / 2,
    "silu": lambda z: z / (1 + np.exp(-z)),
}
assert_equal = np.testing.assert_array_equal


def integers(*shape):
    return DRAW.integers(-2, 3, shape).astype(np.float32)


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_each_step_has_its_place(name):
    a, b, c, bias, residual = (integers(*s) for s in [(3, 8), (8, 4), (3, 4), (4,), (3, 4)])
    found = gemmloom.matmul(
        a, b, alpha=0.25, beta=2, c=c, bias=bias, activation=name, residual=residual
    )
    wanted = ACTIVATIONS[name]((a @ b / 4 + 2 * c + bias).astype(float)) + residual
    np.testing.assert_allclose(found, wanted, rtol=2e-5, atol=2e-5)


@pytest.mark.parametrize("rows", [1, 3])
@pytest.mark.parametrize("bias_shape", [(), (4,), (2, 1, 4), (2, 1, 1, 1), (-1, 1), (2, -1, 4)])
def test_addends_broadcast(rows, bias_shape):
    x, weight = integers(2, 2, rows, 8), integers(4, 8)
    bias = integers(*(rows if side < 0 else side for side in bias_shape))
    residual = integers(2, 1, 1, 4)[::-1, ..., ::-1]
    found = gemmloom.linear(x, weight, bias, activation="relu", residual=residual)
    assert_equal(found, np.maximum(x @ weight.T + bias, 0) + residual)


def test_a_vector_on_the_right_takes_a_bias_for_each_row():
    a, b, bias = integers(3, 8), integers(8), integers(3)
    assert_equal(gemmloom.matmul(a, b, bias=bias), a @ b + bias)


def test_out_may_be_the_residual_or_the_bias():
    x, weight, out = integers(1, 8), integers(4, 8), integers(1, 4)
    wanted = out + 2 * x @ weight.T
    assert gemmloom.linear(x, weight, residual=out, out=out) is out
    assert_equal(gemmloom.linear(x, weight, out, out=out), wanted)


@pytest.mark.parametrize("gate", ["halves", "interleaved"])
def test_the_gate_pairs_its_columns(gate):
    x, weight, bias, residual = integers(2, 3, 8), integers(10, 8), integers(10), integers(3, 5)
    sums = x @ weight.T + bias
    left, up = np.split(sums, 2, -1) if gate == "halves" else (sums[..., 0::2], sums[..., 1::2])
    found = gemmloom.linear(x, weight, bias, gate=gate, activation="relu", residual=residual)
    assert_equal(found, np.maximum(left, 0) * up + residual)


def test_an_expression_sees_its_tensors():
    x, weight = integers(2, 3, 8), integers(4, 8)
    tensors = {"row": integers(2, 3, 1), "column": integers(4).astype("f2"), "full": integers(3, 4)}
    epilogue = Epilogue("acc * row + column * number - full", number=3, **tensors)
    wanted = x @ weight.T * tensors["row"] + tensors["column"] * 3 - tensors["full"]
    assert_equal(gemmloom.linear(x, weight, activation=epilogue), wanted)


def test_a_gated_expression_sees_both_halves():
    x, weight = integers(3, 8), integers(4, 8)
    found = gemmloom.linear(x, weight, gate="halves", activation=Epilogue("gate - 2 * up"))
    assert_equal(found, x @ weight[:2].T - 2 * x @ weight[2:].T)


def test_a_repeated_call_is_told_from_one_that_differs_in_one_thing():
    a, b, p, q, out = integers(3, 8), integers(8, 4), integers(4), integers(4), integers(3, 4)
    sums = a @ b
    for _ in range(2):
        for options, wanted in [
            ({}, sums),
            ({"activation": "relu"}, np.maximum(sums, 0)),
            ({"activation": "relu", "bias": p}, np.maximum(sums + p, 0)),
            ({"activation": "relu", "bias": q}, np.maximum(sums + q, 0)),
            ({"activation": "relu", "residual": q}, np.maximum(sums, 0) + q),
            ({"activation": Epilogue("acc * s - t", s=p, t=q)}, sums * p - q),
            ({"activation": Epilogue("acc * s - t", t=p, s=q)}, sums * q - p),
            ({"activation": Epilogue("acc * s + t", s=p, t=q)}, sums * p + q),
        ]:
            assert_equal(gemmloom.matmul(a, b, out=out, **options), wanted)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"activation": "tanh"}, ValueError, "relu, gelu, gelu_tanh, silu"),
        ({"activation": np.tanh}, TypeError, "a string or an Epilogue"),
        ({"gate": True}, TypeError, "gate must be a string"),
        ({"gate": "halves"}, ValueError, r"out has shape \(3, 4\).*\(3, 2\)"),
        ({"gate": "halves", "weight": integers(7, 8)}, ValueError, "an even N"),
        ({"gate": "halves", "weight": integers(8, 8), "bias": integers(4)}, ValueError, "bias has"),
        (
            {"gate": "halves", "weight": integers(8, 8), "bias": integers(3, 8)},
            ValueError,
            "every row",
        ),
        ({"residual": integers(3)}, ValueError, r"residual has shape \(3,\)"),
        ({"residual": np.ones(4)}, TypeError, "residual is float64"),
        ({"activation": Epilogue("acc * s", s=integers(3))}, ValueError, r"s has shape \(3,\)"),
        ({"activation": Epilogue("acc * s", s=np.ones(4))}, TypeError, "s is float64"),
        ({"activation": Epilogue("acc * s", s="2")}, TypeError, "s must be an array"),
        ({"activation": Epilogue("acc * missing")}, ValueError, "missing"),
    ],
)
def test_linear_refuses(change, error, message):
    out = np.full((3, 4), 7, np.float32)
    with pytest.raises(error, match=message):
        gemmloom.linear(**{"x": integers(3, 8), "weight": integers(4, 8), "out": out} | change)
    assert (out == 7).all()


def test_an_epilogue_checks_its_arguments():
    with pytest.raises(ValueError, match="expression is empty"):
        Epilogue(" ")
    with pytest.raises(ValueError, match="has 9 tensors, and can have 8"):
        Epilogue("acc", **dict.fromkeys("abcdefghi", 1))
