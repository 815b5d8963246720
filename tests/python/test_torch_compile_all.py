"""Every function and option under torch.compile(fullgraph=True), beside PyTorch's own form."""

from functools import partial

import pytest
import torch
from quantized_support import quantized
from torch.nn import functional as F
from torch_support import indices, integers, swiglu

import gemmloom as g

WEIGHT, VALUES = quantized("int4", (16, 32), (1, 32), zero_point=True)
EXPERTS, EXPERT_VALUES = quantized("mxfp4", (2, 16, 32), (1, 32))
SHUFFLED = g.preshuffle(WEIGHT)
ENDS, COUNTS, SCALE = indices(2, 4), indices(1, 3), torch.ones(1, 1)
X, W, Y, E = ("m", 32), (16, 32), ("m", 16), (2, 16, 32)
IMAGES, FILTERS = ("m", 4, 6), (4, 4, 3)


def in_groups(x, weights):
    return torch.cat([x[:2] @ weights[0].T, x[2:4] @ weights[1].T, 0 * x[4:] @ weights[0].T])


def routed(x):
    return torch.arange(x.shape[0] * 2).view(-1, 2) % 2, x[:, :2].abs()


def layer(x, gate_up, down):
    return sum(routed(x)[1][:, e, None] * swiglu(x @ gate_up[e].T) @ down[e].T for e in range(2))


def into(function):
    return lambda x, w, y: function(x, w, out=y.clone())


def fp8(x):
    return x.to(torch.float8_e4m3fn).float()


# Ours, PyTorch's, and the inputs' shapes, where "m" varies.
WITH_GRADIENTS = {
    "matmul": (g.matmul, torch.matmul, [(2, "m", 32), (32, 16)]),
    "vector": (g.matmul, torch.matmul, [X, (32,)]),
    "c": (
        lambda a, b, c: g.matmul(a, b.T, c=c, alpha=2),
        lambda a, b, c: 2 * a @ b.T + c,
        [X, W, Y],
    ),
    "alpha by size": (
        lambda a, b: g.matmul(a, b.T, alpha=1 / a.shape[0]),
        lambda a, b: a @ b.T / a.shape[0],
        [X, W],
    ),
    "options": (
        partial(g.linear, precision="tf32", batch_invariant=True, max_sms=4, config="swap=0"),
        F.linear,
        [X, W, (16,)],
    ),
    "out_dtype": (
        lambda x, w: g.linear(x.half(), w.half(), out_dtype=torch.float32),
        F.linear,
        [X, W],
    ),
    "gelu": (
        lambda x, w, y: g.linear(x, w, activation="gelu", residual=y),
        lambda x, w, y: F.gelu(x @ w.T) + y,
        [X, W, Y],
    ),
    "halves": (
        partial(g.linear, gate="halves", activation="silu"),
        lambda x, w: swiglu(x @ w.T),
        [X, W],
    ),
    "interleaved": (
        partial(g.linear, gate="interleaved"),
        lambda x, w: (x @ w[::2].T) * (x @ w[1::2].T),
        [X, W],
    ),
    "int4": (lambda x: g.linear(x, WEIGHT), lambda x: x @ VALUES.T, [X]),
    "shard": (lambda x: g.matmul(x, WEIGHT.shard(0, 2, 9).mT), lambda x: x @ VALUES[2:9].T, [X]),
    "offsets": (partial(g.grouped_linear, offsets=ENDS), in_groups, [X, E]),
    "int64 offsets": (lambda x, w: g.grouped_linear(x, w, offsets=ENDS.long()), in_groups, [X, E]),
    "quantised experts": (
        lambda x: g.grouped_linear(x, EXPERTS, offsets=ENDS),
        lambda x: in_groups(x, EXPERT_VALUES),
        [X],
    ),
    "counts": (
        partial(g.grouped_linear, counts=COUNTS),
        lambda x, w, b: (x @ w.mT + b[:, None])
        * (torch.arange(x.shape[1]) < COUNTS[:, None])[..., None],
        [(2, "m", 32), E, (2, 16)],
    ),
    "grouped_weight_grad": (
        lambda dy, x, c: g.grouped_weight_grad(dy, x, ENDS, c=c),
        lambda dy, x, c: torch.stack([dy[:2].T @ x[:2], dy[2:4].T @ x[2:4]]) + c,
        [Y, X, E],
    ),
    "einsum": (
        lambda a, b: g.einsum("...k,nk->n...", a, b, alpha=a.shape[0] ** -0.5),
        lambda a, b: torch.einsum("...k,nk->n...", a, b) * a.shape[0] ** -0.5,
        [X, W],
    ),
    "conv": (
        partial(g.conv, stride=2, padding=1, activation="relu"),
        lambda *xs: F.conv1d(*xs, stride=2, padding=1).relu(),
        [IMAGES, FILTERS, (4,)],
    ),
    "same": (
        partial(g.conv, padding="same"),
        partial(F.conv1d, padding="same"),
        [(2, 4, "m"), FILTERS],
    ),
    "steps by size": (
        lambda x, w: g.conv(x, w, padding=x.shape[0] // 2, groups=x.shape[1] // w.shape[1]),
        lambda x, w: F.conv1d(x, w, padding=x.shape[0] // 2, groups=x.shape[1] // w.shape[1]),
        [IMAGES, (4, 2, 3)],
    ),
    "conv_input_grad": (
        lambda dy, w: g.conv_input_grad(dy, w, (dy.shape[0], 4, 8)),
        F.conv_transpose1d,
        [IMAGES, FILTERS],
    ),
    "conv_weight_grad": (
        lambda dy, x: g.conv_weight_grad(dy, x, (4, 4, 3), padding=1),
        lambda dy, x: torch.nn.grad.conv1d_weight(x, (4, 4, 3), dy, padding=1),
        [IMAGES, IMAGES],
    ),
}
WITHOUT = {
    "out": (into(g.linear), lambda x, w, _: x @ w.T, [X, W, Y]),
    "fused out": (
        into(partial(g.linear, activation="relu")),
        lambda x, w, _: (x @ w.T).relu(),
        [X, W, Y],
    ),
    "einsum out": (into(partial(g.einsum, "mk,nk->mn")), lambda x, w, _: x @ w.T, [X, W, Y]),
    "int8": (lambda x, w: g.linear(x.char(), w.char()), lambda x, w: (x @ w.T).int(), [X, W]),
    "epilogue": (
        lambda x, w, y: g.linear(x, w, activation=g.Epilogue("acc * s + y", s=x.shape[0], y=y)),
        lambda x, w, y: x @ w.T * x.shape[0] + y,
        [X, W, Y],
    ),
    "preshuffled": (
        lambda x: g.linear(x.bfloat16(), SHUFFLED, out_dtype="float32"),
        lambda x: x @ VALUES.T,
        [X],
    ),
    "input_format": (
        lambda x: g.linear(x, WEIGHT, input_format="mxfp8"),
        lambda x: x @ VALUES.T,
        [X],
    ),
    "out_format": (
        lambda x: g.linear(x.bfloat16(), torch.eye(32).bfloat16(), out_format="mxfp8").dequantize(),
        torch.clone,
        [X],
    ),
    "quantize": (
        lambda x: g.quantize(x, "int4", block=(1, 32), rule="round_up").dequantize(),
        torch.clone,
        [X],
    ),
    "transpose": (lambda x: g.quantize(x, "mxfp4", transpose=True).dequantize(), torch.t, [X]),
    "block by size": (
        lambda x: g.quantize(
            x, "int8", block=(x.shape[0], x.shape[1]), rule="round_up"
        ).dequantize(),
        torch.clone,
        [X],
    ),
    "given scales": (
        lambda x: g.quantize(x / 3, "fp8_e4m3", block=(None, None), scale=SCALE).dequantize(),
        lambda x: fp8(x / 3),
        [X],
    ),
    "Quantized": (
        lambda x, w: g.linear(x, g.Quantized(w.char(), SCALE, format="int8", block=(None, None))),
        F.linear,
        [X, W],
    ),
    "moe": (lambda x, *ws: g.moe(x, *ws, *routed(x)), layer, [X, (2, 32, 32), (2, 32, 16)]),
    "matmul_list": (
        lambda x, w: torch.cat(g.matmul_list([(x, w.T), (w, w.T)])),
        lambda x, w: torch.cat([x, w]) @ w.T,
        [X, W],
    ),
}
ALL = WITH_GRADIENTS | WITHOUT
SIZES = [False, pytest.param(True, marks=pytest.mark.wide)]


def compiled(function, dynamic):
    torch._dynamo.reset()
    return torch.compile(
        lambda *xs: function(*xs), fullgraph=True, backend="aot_eager", dynamic=dynamic
    )


def inputs(shapes, m, grad=False):
    return [
        integers(*[m if size == "m" else size for size in shape], grad=grad) for shape in shapes
    ]


def assert_close(found, wanted):
    torch.testing.assert_close(found, wanted, rtol=1e-4, atol=1e-2)


@pytest.mark.parametrize("dynamic", SIZES)
@pytest.mark.parametrize("name", ALL)
def test_forward_and_backward(name, dynamic):
    ours, theirs, shapes = ALL[name]
    ours = compiled(ours, dynamic)
    for m in (5, 7) if dynamic else (5,):
        xs = inputs(shapes, m, grad=name in WITH_GRADIENTS)
        found, wanted = ours(*xs), theirs(*xs)
        assert_close(found, wanted)
        if name in WITH_GRADIENTS:
            grad = integers(*wanted.shape)
            assert_close(*[torch.autograd.grad(y, xs, grad) for y in (found, wanted)])


@pytest.mark.parametrize("dynamic", SIZES)
@pytest.mark.parametrize("name", ALL)
def test_in_the_backward_of_a_users_function(name, dynamic):
    ours, theirs, shapes = ALL[name]

    class Probe(torch.autograd.Function):
        @staticmethod
        def forward(ctx, probe, first, *others):
            ctx.save_for_backward(*others)
            ctx.count = len(others)
            return first.clone()

        @staticmethod
        def backward(ctx, grad):
            return ours(grad, *ctx.saved_tensors).float(), None, *[None] * ctx.count

    xs = inputs(shapes, 5)
    wanted = theirs(*xs).float()
    probe = torch.zeros_like(wanted, requires_grad=True)
    compiled(lambda *tensors: Probe.apply(*tensors), dynamic)(probe, *xs).backward(xs[0])
    assert_close(probe.grad, wanted)


@pytest.mark.wide
@pytest.mark.parametrize(
    "name", ["matmul", "c", "gelu", "halves", "int4", "einsum", "quantize", "moe"]
)
def test_a_size_that_only_the_data_shows(name):
    ours, theirs, shapes = ALL[name]
    xs, chosen = inputs(shapes, 7), torch.tensor([True, False] * 3 + [True])

    def on_chosen(function, *xs):
        rows = chosen.nonzero()[:, 0]
        return function(
            *[
                x.index_select(shape.index("m"), rows) if "m" in shape else x
                for x, shape in zip(xs, shapes, strict=True)
            ]
        )

    if name == "einsum":  # no number can be made of such a size
        ours, theirs = partial(g.einsum, "mk,nk->nm"), partial(torch.einsum, "mk,nk->nm")
    assert_close(compiled(partial(on_chosen, ours), True)(*xs), on_chosen(theirs, *xs))
