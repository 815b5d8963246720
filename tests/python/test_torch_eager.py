"""Eager PyTorch: gradients, autocast, transforms, and which calls skip the dispatcher."""

import itertools

import numpy as np
import pytest
import torch
from torch.autograd import forward_ad
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch_support import assert_equal, integers

import gemmloom
import gemmloom.torch

MATMUL = torch.ops.gemmloom.matmul.default
LINEAR = torch.ops.gemmloom.linear.default


@pytest.fixture(autouse=True)
def after_plain_calls():
    """Each test must hold where the gates remember plain calls that are otherwise like its own."""
    for grad, with_c, with_out in itertools.product([False, True], repeat=3):
        a, b = integers(0, 4), integers(4, 4)
        c, out = (integers(0, 4) if given else None for given in (with_c, with_out))
        with torch.set_grad_enabled(grad):
            for _ in range(40):
                gemmloom.matmul(a, b, c=c, out=out)


class Products(TorchDispatchMode):
    """Records the operands' shapes and the options of each of our operators' calls."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "gemmloom":
            self.calls.append((tuple(args[0].shape), tuple(args[1].shape), kwargs))
        return func(*args, **kwargs)


def derivatives(function, inputs):
    """The result, and its first and second derivatives along fixed directions."""
    torch.manual_seed(1)
    result = function(*inputs)
    direction = integers(*result.shape, dtype=result.dtype, grad=True)
    first = torch.autograd.grad(result, inputs, direction, create_graph=True)
    total = sum((grad * integers(*grad.shape)).sum() for grad in first)
    second = torch.autograd.grad(total, (*inputs, direction), materialize_grads=True)
    return result, first, second


@pytest.mark.parametrize(
    "shapes",
    [
        ((3, 4), (4, 5), (3, 5)),
        ((4,), (4,), ()),
        ((4,), (4, 5), (5,)),
        ((3, 4), (4,), (1,)),
        ((2, 3, 4), (4,), (3,)),
        ((4,), (2, 4, 5), (2, 1)),
        ((2, 3, 4), (4, 5), (3, 1)),
        ((3, 4), (2, 4, 5), (5,)),
        ((2, 1, 3, 4), (3, 4, 5), (2, 1, 1, 5)),
        ((0, 4), (4, 5), (5,)),
        ((2, 3, 0), (0, 5), (5,)),
    ],
    ids=str,
)
def test_matmul_has_the_gradients_of_torch(shapes):
    inputs = [integers(*shape, grad=True) for shape in shapes]
    assert_equal(
        derivatives(lambda a, b, c: gemmloom.matmul(a, b, c=c, alpha=2, beta=-3), inputs),
        derivatives(lambda a, b, c: 2 * (a @ b) - 3 * c, inputs),
    )


@pytest.mark.parametrize("shape", [(4,), (3, 4), (2, 3, 4)], ids=str)
def test_linear_has_the_gradients_of_torch(shape):
    inputs = [integers(*each, grad=True) for each in (shape, (5, 4), (5,))]
    assert_equal(
        derivatives(gemmloom.linear, inputs), derivatives(torch.nn.functional.linear, inputs)
    )


def test_a_gradient_has_the_layout_of_its_factor():
    a, b = integers(3, 4), integers(5, 4).T.requires_grad_()
    (grad,) = torch.autograd.grad(gemmloom.matmul(a, b).sum(), b)
    assert grad.stride() == b.stride()
    assert_equal(grad, a.T @ torch.ones(3, 5))


def test_c_gets_zeros_when_it_is_not_read():
    c = torch.full((3, 5), torch.nan, requires_grad=True)
    result = gemmloom.matmul(integers(3, 4), integers(4, 5), c=c, beta=0)
    assert result.isfinite().all()
    result.backward(c.detach())
    assert_equal(c.grad, torch.zeros(3, 5))


def test_gradients_through_a_wider_result_have_the_types_of_their_inputs():
    x, weight = (integers(n, 4, dtype=torch.bfloat16, grad=True) for n in (3, 5))
    inputs = x, weight, integers(5, grad=True)
    assert_equal(
        derivatives(lambda *t: gemmloom.linear(*t, out_dtype=torch.float32), inputs)[:2],
        derivatives(lambda x, w, bias: x.float() @ w.float().T + bias, inputs)[:2],
    )


def test_backward_carries_the_options_but_config_and_folds_the_rows():
    x, weight = integers(2, 3, 4, grad=True), integers(5, 4, grad=True)
    options = {"precision": "tf32", "batch_invariant": True, "max_sms": 7}
    with Products() as seen:
        gemmloom.linear(x, weight, config="split_k=1", **options).sum().backward()
    assert seen.calls == [
        ((2, 3, 4), (5, 4), {**options, "config": "split_k=1"}),
        ((2, 3, 5), (5, 4), options),
        ((5, 6), (6, 4), options),
    ]


def test_a_frozen_weight_keeps_no_activations_and_costs_no_product():
    x, weight = integers(3, 4, grad=True), integers(5, 4)
    with Products() as seen:
        result = gemmloom.linear(x, weight)
        assert result.grad_fn.saved_tensors[0] is None
        result.sum().backward()
    assert len(seen.calls) == 2


def test_forward_mode_carries_tangents():
    primals = integers(3, 4), integers(4, 5), integers(5)
    tangents = [integers(*primal.shape) for primal in primals]
    for chosen in ({0}, {1}, {2}, {0, 1, 2}):
        with forward_ad.dual_level():
            a, b, c = (
                forward_ad.make_dual(primal, tangents[i]) if i in chosen else primal
                for i, primal in enumerate(primals)
            )
            found = forward_ad.unpack_dual(gemmloom.matmul(a, b, c=c, alpha=2, beta=3))
            assert_equal(tuple(found), tuple(forward_ad.unpack_dual(2 * (a @ b) + 3 * c)))


@pytest.mark.parametrize(
    "transform",
    [
        torch.func.grad,
        torch.func.functionalize,
        torch.func.hessian,
        lambda f: torch.func.jacrev(torch.func.grad(f)),
        lambda f: torch.func.jacfwd(torch.func.jacfwd(f)),
        lambda f: torch.func.jacrev(torch.func.jacfwd(f)),
        lambda f: lambda x: torch.vmap(torch.func.grad(f))(torch.stack([x, x + 1])),
    ],
)
@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_function_transforms(transform):
    x = integers(2, 2)

    def through(linear):
        return transform(lambda x: linear(linear(x, x, x[0]), x).sum())(x)

    assert_equal(through(gemmloom.linear), through(torch.nn.functional.linear))


def test_autocast_narrows_and_gives_wide_gradients():
    inputs = integers(3, 4, grad=True), integers(5, 4, grad=True), integers(5, grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        found = derivatives(gemmloom.linear, inputs)
        assert_equal(found, derivatives(torch.nn.functional.linear, inputs))
        with torch.no_grad():
            assert gemmloom.linear(*inputs).dtype == torch.bfloat16
    assert found[0].dtype == torch.bfloat16


def test_autocast_respects_float64_and_out_and_out_dtype():
    a, bias = integers(4, 4) + 1 / 1024, torch.full((4,), 1 / 1024)
    b, out = torch.eye(4), torch.empty(4, 4)
    with torch.autocast("cpu", torch.bfloat16):
        assert_equal(gemmloom.matmul(a.double(), b.double()), a.double())
        assert_equal(gemmloom.matmul(a, b, out=out), a)
        with Products():
            assert_equal(gemmloom.matmul(a, b, out=out.zero_()), a)
        wide = gemmloom.linear(a, b, bias, out_dtype=torch.float32)
    assert_equal(wide, a.bfloat16().float() + bias)


def test_only_calls_that_need_the_dispatcher_reach_it():
    a, weight = integers(4, 4), torch.nn.Parameter(integers(4, 4))

    def dispatches(call):
        with torch.autograd.profiler.profile() as profile:
            call()
        return any(event.name.startswith("gemmloom::") for event in profile.function_events)

    assert dispatches(lambda: gemmloom.linear(a, weight))
    assert not dispatches(lambda: gemmloom.matmul(a, a, out=torch.empty(4, 4)))
    for mode in (torch.no_grad, torch.inference_mode):
        assert not dispatches(mode()(lambda: gemmloom.linear(a, weight)))


@pytest.mark.parametrize("context", [Products, lambda: torch.autocast("cpu"), torch.enable_grad])
def test_a_remembered_call_is_not_trusted_in_another_context(context):
    x, weight = integers(0, 4), integers(4, 4, grad=True)
    with torch.no_grad():
        for _ in range(40):
            gemmloom.linear(x, weight)
        with torch.autograd.profiler.profile() as profile, context():
            gemmloom.linear(x, weight)
    assert "gemmloom::linear" in {event.name for event in profile.function_events}


def test_function_modes_and_subclasses_see_the_operator():
    seen = []

    class Mode(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **(kwargs or {}))

    class Tagged(torch.Tensor):
        pass

    a = integers(4, 4)
    with Mode():
        gemmloom.matmul(a, a.clone())
    assert MATMUL in seen
    assert type(gemmloom.matmul(a, a.as_subclass(Tagged))) is Tagged


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch no longer traces")
def test_a_trace_records_the_product():
    traced = torch.jit.trace(lambda a, b: gemmloom.matmul(a, b), (integers(4, 4), integers(4, 4)))
    a, b = integers(4, 4), integers(4, 4)
    assert_equal(traced(a, b), a @ b)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_vmap_sees_a_call_that_looks_plain():
    a, b = integers(2, 3, 4), integers(4, 4)
    assert_equal(torch.vmap(lambda a: gemmloom.matmul(a, b))(a), a @ b)


@pytest.mark.parametrize("name", ["a", "b", "c", "out"])
def test_the_negative_bit_is_honoured(name):
    tensors = {each: integers(4, 4) for each in ("a", "b", "c", "out")}
    tensors[name] = torch.complex(tensors[name], tensors[name]).conj().imag
    assert tensors[name].is_neg()
    gemmloom.matmul(**tensors, beta=1)
    assert_equal(tensors["out"], tensors["a"] @ tensors["b"] + tensors["c"])


def test_zeros_that_have_no_memory():
    zeros = torch._efficientzerotensor(4, 4)  # autograd makes these
    assert_equal(gemmloom.matmul(zeros, integers(4, 4)), torch.zeros(4, 4))


def test_meta_tensors_give_the_shape():
    a = torch.empty(2, 1, 3, 4, device="meta", dtype=torch.float16)
    result = gemmloom.matmul(a, a.new_empty(6, 4, 5), out_dtype=torch.float32)
    assert (result.shape, result.dtype, result.is_meta) == ((2, 6, 3, 5), torch.float32, True)
    with pytest.raises(ValueError, match="b is on meta, but a is on cpu"):
        gemmloom.matmul(integers(3, 3, dtype=torch.float16), a)


def test_writing_out_is_noticed_by_a_backward_pass_that_saved_it():
    a, out = integers(4, 4), integers(4, 4)
    loss = (integers(4, 4, grad=True) * out).sum()
    assert gemmloom.matmul(a, a, out=out) is out
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("name", ["a", "b", "c", "out"])
def test_out_refuses_gradients(name):
    tensors = {each: integers(4, 4, grad=each == name) for each in ("a", "b", "c", "out")}
    with pytest.raises(RuntimeError, match="out does not support autograd"):
        gemmloom.matmul(**tensors, beta=1)
    with torch.no_grad():
        assert gemmloom.matmul(**tensors, beta=1) is tensors["out"]


@pytest.mark.parametrize("name", ["b", "c", "out"])
@pytest.mark.parametrize(
    "spoil",
    [torch.Tensor.tolist, np.asarray, torch.Tensor.to_sparse, torch.Tensor.to_mkldnn],
    ids=["list", "numpy", "sparse", "mkldnn"],
)
def test_only_dense_tensors_are_taken(name, spoil):
    tensors = {each: integers(4, 4) for each in ("a", "b", "c", "out")}
    tensors[name] = spoil(tensors[name])
    with pytest.raises(TypeError, match=f"^{name} must be a"):
        gemmloom.matmul(**tensors, beta=1)


@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("alpha", "2", TypeError),
        ("alpha", torch.tensor(2.0), TypeError),
        ("beta", "1", TypeError),
        ("precision", 3, TypeError),
        ("precision", "fast", ValueError),
        ("config", 3, TypeError),
        ("batch_invariant", "yes", TypeError),
        ("max_sms", 1.5, TypeError),
        ("max_sms", 0, ValueError),
        ("out_dtype", torch.int32, TypeError),
    ],
)
def test_bad_options_raise_alike_with_and_without_the_dispatcher(grad, name, value, error):
    a = integers(4, 4, grad=grad)
    with pytest.raises(error, match=name):
        gemmloom.matmul(a, a, **{name: value})


def test_the_released_schemas_still_accept_what_they_did():
    options = (
        "ScalarType? out_dtype=None, str precision='exact', str? config=None, "
        "bool batch_invariant=False, int? max_sms=None) -> Tensor"
    )
    released = {
        MATMUL: "matmul(Tensor a, Tensor b, Tensor? c=None, *, float alpha=1., float beta=0., ",
        LINEAR: "linear(Tensor x, Tensor weight, Tensor? bias=None, *, ",
    }
    for operator, start in released.items():
        old = torch._C.parse_schema(f"gemmloom::{start}{options}")
        assert operator._schema.is_backward_compatible_with(old)


def test_out_may_not_be_a_factor_under_a_mode():
    x, y = torch.ones(4, 4), torch.ones(4, 4)
    with torch.device("cpu"), pytest.raises(ValueError, match="out overlaps b"):
        gemmloom.matmul(x, y, out=y)
