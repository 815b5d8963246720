"""Bad input raises the usual exception, names the argument, and writes nothing."""

import numpy as np
import pytest

import gemmloom


def ones(*shape, dtype=np.float32):
    return np.ones(shape, dtype)


class Elsewhere:
    def __init__(self, device, capsule=None):
        self.__dlpack_device__ = lambda: device
        self.__dlpack__ = lambda **_: capsule


ODD_ADDRESS = np.zeros(100, np.uint8)[1:97].view(np.float32).reshape(3, 8)
REPEATED_ROW = np.lib.stride_tricks.as_strided(ones(4), (3, 4), (0, 4))


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"a": [[1.0]]}, TypeError, "a must be an array.*list"),
        ({"b": None}, TypeError, "b must be an array"),
        ({"b": ones(8, 4, dtype=">f4")}, TypeError, "b must be an array"),
        ({"b": Elsewhere((1, 0), "text")}, TypeError, "b's __dlpack__"),
        ({"b": Elsewhere("nowhere")}, TypeError, "b must be an array"),
        ({"b": Elsewhere((2, 1))}, ValueError, "b is on GPU 1, but a is on the host"),
        ({"a": Elsewhere((8, 0))}, ValueError, "a is on a device of DLPack type 8"),
        ({"a": ones(3, 8, dtype=np.int32)}, TypeError, "a must hold"),
        ({"c": ones(3, 4, dtype=np.complex64)}, TypeError, "c must hold"),
        ({"b": ones(8, 4, dtype=np.float16)}, TypeError, "a is float32, but b is float16"),
        ({"a": ones()}, ValueError, r"a has shape \(\)"),
        ({"a": ones(*[1] * 33)}, ValueError, "a has 33 dimensions"),
        ({"b": ones(7, 4)}, ValueError, r"b has shape \(7, 4\).*8 and 7"),
        ({"a": ones(2, 3, 8), "b": ones(3, 8, 4)}, ValueError, "do not broadcast"),
        ({"a": ODD_ADDRESS}, ValueError, "a is not aligned"),
        ({"out": ones(4, 3)}, ValueError, r"out has shape \(4, 3\)"),
        ({"out": ones(3, 4, dtype=np.float16)}, TypeError, "out is float16"),
        ({"out": np.broadcast_to(ones(3, 4), (3, 4))}, ValueError, "out is read-only"),
        ({"out": REPEATED_ROW}, ValueError, "out has strides"),
        ({"out": ones(3, 4)[::-1]}, ValueError, "out has strides"),
        ({"out_dtype": np.float64}, TypeError, "out is float32, but out_dtype is float64"),
        ({"out": None, "out_dtype": np.float16}, TypeError, "out_dtype is float16"),
        ({"out_dtype": int}, TypeError, "out_dtype must be"),
        ({"beta": 1}, ValueError, "c must be given"),
        ({"beta": 1, "c": ones(3)}, ValueError, r"c has shape \(3,\)"),
        ({"beta": 1, "c": ones(2, 3, 4)}, ValueError, "c has shape"),
        ({"beta": 1, "c": ones(4, dtype=np.float64)}, TypeError, "c is float64"),
        ({"alpha": "2"}, TypeError, "alpha must be a number"),
        ({"alpha": ones()}, TypeError, "alpha must be a number"),
        ({"beta": "1"}, TypeError, "beta must be a number"),
        ({"alpha": 10**400}, TypeError, "alpha must be a number"),
        ({"precision": "fast"}, ValueError, "unknown precision 'fast'"),
        ({"precision": "\ud800"}, TypeError, "precision must be"),
        ({"config": 3}, TypeError, "config must be"),
        ({"config": "tyle=1"}, ValueError, "unknown key 'tyle'"),
        ({"config": "tile=3x3x3"}, ValueError, "tile=3x3x3.*cannot run"),
        ({"batch_invariant": "yes"}, TypeError, "batch_invariant must be"),
        ({"max_sms": 0}, ValueError, "max_sms must be at least 1"),
        ({"max_sms": 1.5}, TypeError, "max_sms must be"),
        ({"max_sms": 2**70}, TypeError, "max_sms must be"),
        ({"transpose": True}, TypeError, "transpose"),
    ],
)
def test_matmul_refuses(change, error, message):
    out = np.full((3, 4), 7, np.float32)
    arguments = {"a": ones(3, 8), "b": ones(8, 4), "out": out} | change
    with pytest.raises(error, match=message):
        gemmloom.matmul(**arguments)
    assert (out == 7).all()


def test_out_overlaps_nothing():
    x, y = ones(4, 4), ones(4, 4)
    with pytest.raises(ValueError, match="out overlaps a"):
        gemmloom.matmul(x, y, out=x)
    with pytest.raises(ValueError, match="out overlaps b"):
        gemmloom.matmul(x, y, out=y.T)
    with pytest.raises(ValueError, match="out overlaps c"):
        gemmloom.matmul(x, x, out=y, beta=1, c=y[0])
    # Only the last matrix of `out` meets `a`, and only the first of `a`.
    memory = ones(7, 4, 4)
    with pytest.raises(ValueError, match="out overlaps a"):
        gemmloom.matmul(memory[5:, None], ones(3, 4, 4), out=memory[:6].reshape(2, 3, 4, 4))
    assert (memory == 1).all()


def test_linear_names_its_own_arguments():
    with pytest.raises(ValueError, match=r"x has shape \(3, 8\) and weight has shape \(8, 4\)"):
        gemmloom.linear(ones(3, 8), ones(8, 4))
    with pytest.raises(ValueError, match="a weight has two dimensions"):
        gemmloom.linear(ones(3, 8), ones(2, 4, 8))
    with pytest.raises(ValueError, match="bias has shape"):
        gemmloom.linear(ones(3, 8), ones(4, 8), ones(8))


def test_the_emulator_has_a_limit_that_can_be_moved(monkeypatch):
    with pytest.raises(ValueError, match="GEMMLOOM_EMULATOR_LIMIT"):
        gemmloom.matmul(ones(2048, 2048), ones(2048, 2048))
    monkeypatch.setenv("GEMMLOOM_EMULATOR_LIMIT", "95")
    with pytest.raises(ValueError, match="limit is 95"):
        gemmloom.matmul(ones(3, 8), ones(8, 4))
    monkeypatch.setenv("GEMMLOOM_EMULATOR_LIMIT", "lots")
    with pytest.raises(ValueError, match="must be a whole number"):
        gemmloom.matmul(ones(3, 8), ones(8, 4))
