"""gemmloom.torch.Linear and swap_linears."""

import copy
import pickle
import subprocess
import sys
from functools import partial

import pytest
import torch
from torch import nn
from torch_support import assert_equal, integers, with_integers

from gemmloom.torch import Linear, swap_linears


def test_linear_starts_and_computes_as_torchs_does():
    layers = []
    for kind in (nn.Linear, partial(Linear, precision="exact")):
        torch.manual_seed(0)
        layers.append(kind(4, 5))
    assert_equal(*(layer.state_dict() for layer in layers))
    x = torch.randn(2, 3, 4)
    torch.testing.assert_close(layers[1](input=x), layers[0](x))


def test_a_narrow_layer_can_give_float32():
    layer = Linear(4, 5, dtype=torch.bfloat16, out_dtype=torch.float32)
    nn.init.constant_(with_integers(layer).bias, 1 / 1024)
    x = integers(3, 4, dtype=torch.bfloat16)
    assert_equal(layer(x), x.float() @ layer.weight.float().T + 1 / 1024)


def test_swapping_keeps_parameters_ties_hooks_and_keys():
    shared = nn.Linear(4, 4)
    model = nn.Sequential(nn.Embedding(5, 4), shared, nn.Sequential(shared), nn.Linear(4, 5, False))
    model[3].weight = model[0].weight
    calls = []
    shared.register_forward_hook(lambda layer, *_: calls.append(type(layer)))
    tokens = torch.tensor([0, 3, 4])
    wanted = with_integers(model)(tokens)
    before = model.state_dict(keep_vars=True)

    assert swap_linears(model, precision="exact") is model
    assert_equal(model(tokens), wanted)
    assert calls == [nn.Linear, nn.Linear, Linear, Linear]
    after = model.state_dict(keep_vars=True)
    assert list(after) == list(before)
    assert all(after[key] is before[key] for key in before)
    assert type(model[3]) is Linear


def test_swapping_again_replaces_the_options():
    layer = swap_linears(nn.Linear(4, 5), max_sms=3)
    assert repr(layer).endswith("Linear(in_features=4, out_features=5, bias=True, max_sms=3)")
    assert repr(swap_linears(layer, precision="tf32")).endswith("bias=True, precision='tf32')")


def test_what_gemmloom_cannot_stand_in_for_is_left_alone():
    class Doubled(nn.Linear):
        def forward(self, input):
            return 2 * super().forward(input)

    class Packed(torch.Tensor):
        pass

    wrapped, packed, sparse = (nn.Linear(4, 4) for _ in range(3))
    wrapped.forward = wrapped.forward
    packed.weight = nn.Parameter(torch.ones(4, 4).as_subclass(Packed))
    sparse.weight = nn.Parameter(torch.eye(4).to_sparse())
    complex_layer = nn.Linear(4, 4, dtype=torch.complex64)
    layers = [Doubled(4, 4), nn.LazyLinear(4), complex_layer, wrapped, packed, sparse]
    swap_linears(nn.ModuleList(layers))
    assert not any(isinstance(layer, Linear) for layer in layers)


def test_a_model_can_be_swapped_before_it_has_memory():
    with torch.device("meta"):
        layer = swap_linears(nn.Linear(4, 5), precision="exact")
        assert layer(torch.empty(3, 4)).shape == (3, 5)
    x = integers(3, 4)
    with_integers(layer.to_empty(device="cpu"))
    assert type(layer) is Linear
    assert_equal(layer(x), x @ layer.weight.T + layer.bias)


@pytest.mark.parametrize("clone", [copy.deepcopy, lambda layer: pickle.loads(pickle.dumps(layer))])
def test_copies_keep_their_options(clone):
    layer = swap_linears(nn.Linear(4, 5), out_dtype=torch.float32, max_sms=3)
    twin, x = clone(layer), integers(3, 4)
    assert repr(twin) == repr(layer)
    assert twin.weight is not layer.weight
    assert_equal(twin(x), layer(x))


@pytest.mark.parametrize(
    ("name", "value", "error"),
    [
        ("precision", "fast", ValueError),
        ("max_sms", 0, ValueError),
        ("batch_invariant", "no", TypeError),
        ("out_dtype", torch.int8, TypeError),
        ("speed", 11, TypeError),
    ],
)
def test_bad_options_are_refused_before_anything_is_swapped(name, value, error):
    layer = nn.Linear(4, 5)
    with pytest.raises(error, match=name):
        swap_linears(layer, **{name: value})
    assert type(layer) is nn.Linear
    with pytest.raises(error, match=name):
        Linear(4, 5, **{name: value})


def test_a_pickle_that_names_only_the_options_opens():
    layer = object.__new__(Linear)
    layer.__setstate__(vars(nn.Linear(4, 5)) | {"_gemmloom_options": {"max_sms": 3}})
    assert b"gemmloom.torch._" not in pickle.dumps(layer)
    x = integers(3, 4)
    assert_equal(with_integers(layer)(x), x @ layer.weight.T + layer.bias)


def test_eager_use_imports_neither_dtensor_nor_dynamo():
    program = (
        "import sys, torch, gemmloom.torch\n"
        "gemmloom.torch.Linear(4, 5, precision='exact')(torch.ones(3, 4)).sum().backward()\n"
        "assert not {'torch.distributed.tensor', 'torch._dynamo'} & sys.modules.keys()"
    )
    subprocess.run([sys.executable, "-c", program], check=True)
