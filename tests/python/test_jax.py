"""JAX on the CPU, where it is as strict as on a GPU."""

import os

import numpy as np
import pytest

import gemmloom

os.environ["JAX_PLATFORMS"] = "cpu"
required = os.environ.get("GEMMLOOM_REQUIRE_FORMAT_PACKAGES")
jax = __import__("jax") if required else pytest.importorskip("jax")


class ReadOnly(np.ndarray):
    """Newer JAX marks every array so in DLPack, even one that was just made for a result."""

    def __dlpack__(self, **options):
        view = np.asarray(self).view()
        view.flags.writeable = False
        return view.__dlpack__(**options)


def calls(array):
    draw = np.random.default_rng(0)

    def of(*shape):
        return array(draw.integers(-2, 3, shape).astype("float32"))

    x, w, experts, images, filters = of(6, 32), of(16, 32), of(2, 32, 32), of(1, 4, 6), of(4, 4, 3)
    ends, ids = array(np.array([2, 5], "int32")), array(np.array([[0, 1]] * 6, "int32"))
    return [
        gemmloom.matmul(x, w.T),
        gemmloom.linear(x, w, activation=gemmloom.Epilogue("acc * s", s=2)),
        gemmloom.linear(x, gemmloom.quantize(w, "int8", block=(1, None)), input_format="int8"),
        gemmloom.quantize(x, "mxfp4").dequantize(),
        gemmloom.einsum("ik,jk->ij", x, w),
        gemmloom.grouped_linear(x, experts, offsets=ends),
        gemmloom.grouped_weight_grad(x, x, ends),
        gemmloom.moe(x, experts, experts, ids, of(6, 2), gate=None, activation="relu"),
        *gemmloom.matmul_list([(x, w.T), (w, x.T)]),
        y := gemmloom.conv(images, filters),
        gemmloom.conv_input_grad(y, filters, images.shape),
        gemmloom.conv_weight_grad(y, images, filters.shape),
    ]


def test_every_function_gives_what_it_gives_for_numpy():
    for found, wanted in zip(calls(jax.numpy.asarray), calls(np.asarray), strict=True):
        assert isinstance(found, jax.Array)
        np.testing.assert_array_equal(found, wanted)


def test_a_new_result_may_be_marked_read_only(monkeypatch):
    wanted, empty = calls(np.asarray), np.empty
    monkeypatch.setattr(np, "empty", lambda *how: empty(*how).view(ReadOnly))
    found = calls(np.asarray)
    monkeypatch.undo()
    for pair in zip(found, wanted, strict=True):
        np.testing.assert_array_equal(*pair)


def test_out_and_tracing_are_refused():
    x = jax.numpy.ones((4, 4))
    with pytest.raises(ValueError, match="read-only"):
        gemmloom.einsum("ik,kj->ij", x, x, out=x + 1)
    with pytest.raises(TypeError, match="cannot trace"):
        jax.jit(lambda x: gemmloom.matmul(x, x))(x)
