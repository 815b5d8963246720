"""torch.compile, torch.export and the operators' fake rules."""

import itertools
import subprocess
import sys

import pytest
import torch
from torch._dynamo.testing import CompileCounterWithBackend
from torch_support import assert_equal, integers, with_integers

import gemmloom
import gemmloom.torch


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch._dynamo.reset()


def compiled(function, backend="aot_eager", **options):
    return torch.compile(function, fullgraph=True, backend=backend, **options)


@pytest.mark.parametrize(
    ("name", "shapes", "options"),
    [
        ("matmul", [(3, 4), (4, 5)], {"max_sms": 4}),
        ("matmul", [(2, 1, 3, 4), (3, 4, 5), (5,)], {"alpha": 2.0, "beta": 3.0}),
        ("matmul", [(4,), (4,)], {}),
        ("linear", [(2, 3, 4), (5, 4), (5,)], {}),
        ("linear", [(3, 4), (5, 4)], {"out_dtype": torch.float32}),
    ],
)
def test_opcheck(name, shapes, options):
    dtype = torch.bfloat16 if "out_dtype" in options else torch.float32
    inputs = [integers(*shape, dtype=dtype, grad=True) for shape in shapes]
    results = torch.library.opcheck(getattr(torch.ops.gemmloom, name).default, inputs, options)
    assert set(results.values()) == {"SUCCESS"}


def outcome(call, device, *shapes, dtypes=(torch.float32,) * 3):
    tensors = [torch.zeros(s, dtype=dtypes[i], device=device) for i, s in enumerate(shapes)]
    try:
        result = call(*tensors)
    except (TypeError, ValueError) as error:
        return type(error)
    return result.shape, result.stride(), result.dtype


def test_the_fake_rules_agree_with_the_native_ones():
    shapes = [(), (1,), (4,), (4, 4), (0, 4), (4, 1), (1, 4, 4), (2, 4, 4), (3, 1, 4, 4), (3, 4, 4)]
    calls = [gemmloom.linear, lambda a, b, c: gemmloom.matmul(a, b, c=c, beta=1)]
    for call, *three in itertools.product(calls, shapes, shapes, [(), (4,), (2, 1, 1)]):
        assert outcome(call, "meta", *three) == outcome(call, "cpu", *three), three
    types = [torch.bfloat16, torch.float16, torch.float32, torch.float64, torch.int32]
    for *dtypes, result in itertools.product(types, types, types, [None, *types]):

        def call(x, weight, bias, result=result):
            return gemmloom.linear(x, weight, bias, out_dtype=result)

        on = [outcome(call, d, (0, 4), (4, 4), (4,), dtypes=dtypes) for d in ("meta", "cpu")]
        assert on[0] == on[1], (dtypes, result)


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.wide)])
def test_one_graph_serves_every_size_forward_and_backward(backend):
    layer = with_integers(gemmloom.torch.Linear(4, 5, max_sms=8))

    def ours(x, b):
        return gemmloom.matmul(layer(x).relu(), b, alpha=2, c=x, beta=-1)

    def theirs(x, b):
        return 2 * (x @ layer.weight.T + layer.bias).relu() @ b - x

    counter = CompileCounterWithBackend(backend)
    fast = compiled(ours, counter, dynamic=True)
    for batch, rows in ((2, 3), (3, 7), (6, 2)):
        inputs = integers(batch, rows, 4, grad=True), integers(5, 4, grad=True)
        leaves = (*inputs, *layer.parameters())
        results = fast(*inputs), theirs(*inputs)
        assert_equal(*results)
        assert_equal(*(torch.autograd.grad(result.sum(), leaves) for result in results))
    assert counter.frame_count == 1


def test_rows_that_depend_on_data():
    def selected(x, weight, bias):
        return gemmloom.linear(x[x[:, 0] > 0], weight, bias)

    inputs = integers(9, 4), integers(5, 4), integers(5)
    assert_equal(compiled(selected)(*inputs), selected(*inputs))


@pytest.mark.parametrize("backend", ["aot_eager", pytest.param("inductor", marks=pytest.mark.wide)])
def test_out_accumulates(backend):
    def accumulate(a, b, total):
        return gemmloom.matmul(a, b, c=total, beta=1, out=total)

    fast = compiled(accumulate, backend, dynamic=True)
    for rows in (3, 6):
        a, b = integers(rows, 4, dtype=torch.bfloat16), integers(4, 5, dtype=torch.bfloat16)
        total = integers(rows, 5)
        wanted = total + a.float() @ b.float()
        assert fast(a, b, total) is total
        assert_equal(total, wanted)


def test_autocast_inside_and_around_the_graph():
    x, weight = integers(3, 4, dtype=torch.bfloat16), integers(5, 4, grad=True)
    wanted = x @ weight.bfloat16().T
    narrow = torch.autocast("cpu", torch.bfloat16)

    def inside(x):
        with torch.autocast("cpu", torch.bfloat16):
            return gemmloom.linear(x, weight)

    assert_equal(compiled(inside)(x), wanted)
    assert_equal(narrow(compiled(gemmloom.linear))(x, weight), wanted)


@pytest.mark.parametrize(
    ("error", "message", "arguments"),
    [
        (ValueError, r"b has shape \(3, 5\)", {"b": integers(3, 5)}),
        (TypeError, "must have one type", {"b": integers(4, 5).double()}),
        (ValueError, "c has shape", {"c": integers(2), "beta": 1}),
        (ValueError, "c must be given", {"beta": 1}),
        (ValueError, "out has shape", {"out": integers(2, 3, 5)}),
        (TypeError, "out(_dtype)? is .*float64", {"out": integers(3, 5).double()}),
        (TypeError, "b must be a torch.Tensor", {"b": 2}),
    ],
)
def test_errors_keep_their_kind(error, message, arguments):
    arguments = {"a": integers(3, 4), "b": integers(4, 5), **arguments}

    def call(arguments):
        return gemmloom.matmul(**arguments)

    with pytest.raises(error, match=message):
        call(arguments)
    # With fullgraph, Dynamo raises its own error for any exception, and quotes ours.
    with pytest.raises(torch._dynamo.exc.Unsupported, match=error.__name__):
        compiled(call, dynamic=True)(arguments)
    with pytest.raises(error, match=message):
        torch.compile(call, backend="aot_eager", dynamic=True)(arguments)


def test_an_exported_program_survives_a_file(tmp_path):
    layer = gemmloom.torch.Linear(4, 5, batch_invariant=True)
    rows = {"input": {0: torch.export.Dim("rows")}}
    torch.export.save(
        torch.export.export(layer, (integers(3, 4),), dynamic_shapes=rows), tmp_path / "layer.pt2"
    )
    program = torch.export.load(tmp_path / "layer.pt2")
    assert "gemmloom.linear" in str(program.graph)
    x = integers(7, 4)
    assert_equal(program.module()(x), layer(x))


FIRST_CALL = """
import gemmloom, torch
from torch.utils.checkpoint import checkpoint

@torch.compile(fullgraph=True, dynamic=True, backend="aot_eager")
def square(a):
    return checkpoint(lambda a: gemmloom.matmul(a, a), a, use_reentrant=False)

a = torch.arange(16.0).view(4, 4).requires_grad_()
assert torch.equal(square(a), a @ a)
gemmloom.matmul(a, a)
with torch.compiler.set_stance("fail_on_recompile"):
    square(a).sum().backward()
"""


def test_the_first_call_of_a_process_may_be_compiled():
    subprocess.run([sys.executable, "-c", FIRST_CALL], check=True)
