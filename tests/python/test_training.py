"""The gradients of `moe` and of fused layers, and training in FP8."""

import copy
import random
from functools import partial

import pytest
import torch
from model_support import DEVICE, TOKENS, assert_near, small
from torch.utils.checkpoint import checkpoint
from torch_support import assert_equal, by_groups, expert_layer, indices, peer

import gemmloom
import gemmloom.torch
from gemmloom import Epilogue

FP8 = "fp8_e4m3"
FLOATS = ("x", "gate_up", "down", "topk_weights", "gate_up_bias", "down_bias")
ACTIVATIONS = {
    "relu": torch.relu,
    "gelu": torch.nn.functional.gelu,
    "gelu_tanh": partial(torch.nn.functional.gelu, approximate="tanh"),
    "silu": torch.nn.functional.silu,
}
TOOLS = [
    pytest.param(lambda f: partial(checkpoint, f, use_reentrant=False), id="checkpoint"),
    pytest.param(
        partial(torch.compile, backend="aot_eager", fullgraph=True, dynamic=True), id="aot"
    ),
    pytest.param(partial(torch.compile, fullgraph=True), id="inductor", marks=pytest.mark.wide),
]


def normal(*shape, dtype=torch.float32, size=1):
    return (torch.randn(shape) * size).to(DEVICE, dtype).requires_grad_()


def layer(tokens=9, hidden=16, width=8, experts=4, choices=2, dtype=torch.float32, biases=False):
    """The last expert is idle, and some ids name none."""
    ids = torch.randint(-1, experts, (tokens, choices), device=DEVICE)
    arguments = {
        "x": normal(tokens, hidden, dtype=dtype),
        "gate_up": normal(experts, 2 * width, hidden, dtype=dtype, size=hidden**-0.5),
        "down": normal(experts, hidden, width, dtype=dtype, size=width**-0.5),
        "topk_ids": ids.where(ids != experts - 1, experts + 5),
        "topk_weights": normal(tokens, choices),
    }
    if biases:
        arguments["gate_up_bias"] = normal(experts, 2 * width, dtype=dtype)
        arguments["down_bias"] = normal(experts, hidden, dtype=dtype)
    return arguments


def reference(x, gate_up, down, topk_ids, topk_weights, **others):
    return expert_layer(x, gate_up, down, topk_ids, topk_weights, **others)


def with_gradients(function, arguments):
    y = function(**arguments)
    grad = torch.randn(y.shape, generator=torch.Generator().manual_seed(1)).bfloat16()
    leaves = [x for x in arguments.values() if getattr(x, "requires_grad", False)]
    return y.detach(), *torch.autograd.grad(y, leaves, grad.to(y))


def assert_all_near(found, wanted, share):
    for each in zip(found, wanted, strict=True):
        assert_near(*each, share)


@pytest.mark.parametrize("seed", range(8))
def test_drawn_layers_agree_with_float64(seed):
    draw = random.Random(seed)
    torch.manual_seed(seed)
    dtype, share = draw.choice([(torch.float32, 1e-5), (torch.bfloat16, 0.02), (torch.half, 3e-3)])
    sizes = [draw.randint(*limits) for limits in ((5, 70), (8, 40), (4, 40), (3, 6), (1, 4))]
    arguments = layer(*sizes, dtype=dtype, biases=draw.random() < 0.5)
    for name in draw.sample([name for name in FLOATS if name in arguments], seed % 4):
        arguments[name].requires_grad_(False)
    found = with_gradients(gemmloom.moe, arguments)
    assert_all_near(found, with_gradients(reference, arguments), share)
    for each in zip(found, with_gradients(gemmloom.moe, arguments), strict=True):
        assert_equal(*each)


@pytest.mark.parametrize("input_format", [None, FP8])
def test_idle_experts_and_stray_ids_get_exact_zeros(input_format):
    arguments = layer(dtype=torch.bfloat16, biases=True)
    stray = (arguments["topk_ids"] < 0) | (arguments["topk_ids"] > 3)
    arguments["topk_weights"].data[stray] = torch.nan
    found = with_gradients(partial(gemmloom.moe, input_format=input_format), arguments)
    grads = dict(zip(FLOATS, found[1:], strict=True))
    assert all(x.isfinite().all() and x.any() for x in found) and stray.any()
    assert not grads["topk_weights"][stray].any()
    assert not any(grads[name][-1].any() for name in ("gate_up", "down", *FLOATS[4:]))


@pytest.mark.parametrize("input_format", [None, FP8])
@pytest.mark.parametrize("sizes", [{"tokens": 0}, {"choices": 0}], ids=str)
def test_nothing_to_route(sizes, input_format):
    arguments = layer(dtype=torch.bfloat16, **sizes)
    found = with_gradients(partial(gemmloom.moe, input_format=input_format), arguments)
    assert not any(x.any() for x in found)


def test_an_expression_with_a_trained_tensor_and_an_expert_map():
    arguments = layer(biases=True) | {"gain": normal(8)}
    table = indices(2, -1, 0, 1, device=DEVICE)

    def ours(gain, **others):
        activation = Epilogue("min(gate, 1) * up * gain", gain=gain)
        return gemmloom.moe(**others, gate="interleaved", activation=activation, expert_map=table)

    def theirs(gain, topk_ids, **others):
        ids = table[topk_ids.clamp(0, 3)].where((topk_ids >= 0) & (topk_ids < 4), -1)
        return reference(
            **others, topk_ids=ids, gated=lambda z: z[..., ::2].clamp(max=1) * z[..., 1::2] * gain
        )

    assert_all_near(with_gradients(ours, arguments), with_gradients(theirs, arguments), 1e-5)


@pytest.mark.parametrize("gate", [None, "halves"])
@pytest.mark.parametrize("name", [None, *ACTIVATIONS])
def test_each_activations_slope(name, gate):
    arguments = layer()
    arguments["gate_up"] = normal(4, 16 if gate else 8, 16, size=0.5)
    activation = ACTIVATIONS.get(name, lambda z: z)
    gated = (lambda z: activation(z[..., :8]) * z[..., 8:]) if gate else activation
    found = with_gradients(partial(gemmloom.moe, gate=gate, activation=name), arguments)
    assert_all_near(found, with_gradients(partial(reference, gated=gated), arguments), 1e-5)


@pytest.mark.parametrize("gate", [None, "halves", "interleaved"])
def test_a_layer_with_a_gradient_has_the_bits_of_inference(gate):
    x, weight, bias, residual = (
        normal(*shape, dtype=torch.bfloat16)
        for shape in ((3, 23, 40), (96, 40), (96,), (23, 48 if gate else 96))
    )
    call = partial(gemmloom.linear, activation="gelu", gate=gate)
    arguments = {"x": x, "weight": weight, "bias": bias, "residual": residual}
    found = with_gradients(call, arguments)
    with torch.no_grad():
        assert_equal(found[0], call(**arguments))
    wide = {name: value.detach().double().requires_grad_() for name, value in arguments.items()}

    def plain(x, weight, bias, residual):
        z = x @ weight.T + bias
        parts = {None: (z, 1), "halves": z.chunk(2, -1), "interleaved": (z[..., ::2], z[..., 1::2])}
        return ACTIVATIONS["gelu"](parts[gate][0]) * parts[gate][1] + residual

    assert_all_near(found, with_gradients(plain, wide), 0.01)


def mlps(frozen=(), **options):
    stock = small("llama", mlp_bias=True).model.layers[0].mlp
    for name in frozen:
        stock.get_parameter(name).requires_grad_(False)
    return gemmloom.torch.swap_linears(copy.deepcopy(stock), quiet=True, **options), stock.double()


def mlp_gradients(mlp, x, wrap=lambda f: f):
    x = x.detach().to(mlp.up_proj.weight.dtype).requires_grad_()
    return with_gradients(lambda x, **_: wrap(mlp)(x), {"x": x, **dict(mlp.named_parameters())})


@pytest.mark.parametrize(
    "frozen", [(), ("gate_proj.weight", "down_proj.bias"), ("gate_proj.weight", "up_proj.weight")]
)
@pytest.mark.parametrize(
    ("options", "share"), [({"precision": "exact"}, 0.01), ({"input_format": FP8}, 0.08)], ids=str
)
def test_a_swapped_mlp_trains_with_its_gate_in_epilogues(options, share, frozen):
    (ours, stock), x = mlps(frozen, **options), normal(2, 75, 64, dtype=torch.bfloat16)
    with torch.profiler.profile() as seen:
        found = mlp_gradients(ours, x)
    assert not any("silu" in event.name for event in seen.events())
    assert_all_near(found, mlp_gradients(stock, x), share)


@pytest.mark.parametrize("options", [{"precision": "exact"}, {"input_format": FP8}], ids=str)
@pytest.mark.parametrize("wrap", TOOLS)
def test_a_swapped_mlp_under_autocast_and_other_tools(wrap, options):
    torch._dynamo.reset()
    mlp, x = mlps(**options)[0], normal(2, 9, 64, dtype=torch.bfloat16)
    wanted = mlp_gradients(mlp, x)
    found = mlp_gradients(
        mlp.float(), x, lambda f: wrap(torch.autocast(DEVICE, torch.bfloat16)(f.forward))
    )
    assert found[0].dtype == torch.bfloat16 and found[1].dtype == torch.float32
    assert_all_near(found, wanted, 5e-3)


def test_a_swapped_mlp_has_second_derivatives_and_calls_backward_hooks():
    def second(mlp):
        z = x.to(mlp.up_proj.weight.dtype)
        (slope,) = torch.autograd.grad(mlp(z).square().sum(), z, create_graph=True)
        return torch.autograd.grad(slope.square().sum(), list(mlp.parameters()))

    (ours, stock), x, calls = mlps(precision="exact"), normal(9, 64, dtype=torch.bfloat16), []
    assert_all_near(second(ours), second(stock), 0.03)
    ours.up_proj.register_full_backward_hook(lambda *_: calls.append(1))
    ours(x).sum().backward()
    assert calls == [1]


@pytest.mark.parametrize(("input_format", "share"), [(None, 0.02), (FP8, 0.1)])
def test_wide_experts_which_copy_their_rows(input_format, share):
    arguments = layer(width=4096, experts=3, dtype=torch.bfloat16)
    found = with_gradients(partial(gemmloom.moe, input_format=input_format), arguments)
    assert_all_near(found, with_gradients(reference, arguments), share)


def test_frozen_quantised_experts():
    arguments = layer(hidden=32, width=32, dtype=torch.bfloat16)
    coded = {x: gemmloom.quantize(arguments[x].detach(), "mxfp4") for x in ("gate_up", "down")}
    wanted = with_gradients(reference, arguments | {k: w.dequantize() for k, w in coded.items()})
    assert_all_near(with_gradients(gemmloom.moe, arguments | coded), wanted, 0.02)
    with pytest.raises(RuntimeError, match="input_format, unless"):
        gemmloom.moe(**arguments | coded, input_format=FP8)


def test_other_derivatives_are_refused():
    x, *others = layer().values()
    with pytest.raises(RuntimeError, match="under torch.func, or in forward mode, moe has no"):
        torch.func.jvp(lambda x: gemmloom.moe(x, *others), (x,), (x,))
    (grad,) = torch.autograd.grad(gemmloom.moe(x, *others).square().sum(), x, create_graph=True)
    with pytest.raises(RuntimeError, match="differentiate twice"):
        grad.sum().backward()


def test_it_keeps_no_row_for_a_choice_but_the_sums():
    arguments, kept = layer(tokens=50, hidden=24, width=8, choices=3), []
    with torch.autograd.graph.saved_tensors_hooks(lambda x: kept.append(x.shape) or x, lambda x: x):
        gemmloom.moe(**arguments)
    assert [shape for shape in kept if shape[:1] == (150,) and shape.numel() > 150] == [(150, 16)]


@pytest.mark.parametrize("input_format", [None, FP8])
@pytest.mark.parametrize("wrap", TOOLS)
def test_under_autocast_and_other_tools(wrap, input_format):
    def step(x, gate_up, **others):
        with torch.autocast(DEVICE, torch.bfloat16):
            x = gemmloom.linear(x, gate_up[0], input_format=input_format)
            return gemmloom.moe(x, gate_up, **others, input_format=input_format)

    torch._dynamo.reset()
    arguments = layer(biases=True)
    wanted = with_gradients(step, arguments)
    assert wanted[0].dtype == torch.bfloat16 and wanted[1].dtype == torch.float32
    assert_all_near(with_gradients(wrap(step), arguments), wanted, 0.06 if input_format else 0.02)


def rounded(x, rows, columns):
    """As FP8 has it, with a scale for each block. CUDA would multiply by 1 / 448, and move ties."""
    x = x.detach().float().cpu()
    for band in x.split(rows, -2):
        for block in band.split(columns, -1):
            scale = block.abs().amax((-2, -1), keepdim=True) / 448
            block.copy_((block / scale).to(torch.float8_e4m3fn).float() * scale)
    return x.double().to(DEVICE)


def fp8_products(x, weight, grad):
    """The result, and the two gradients."""
    weight = rounded(weight, 128, 128)
    of_weight = rounded(grad, 128, 1).T @ rounded(x, 128, 1)
    return rounded(x, 1, 128) @ weight.T, rounded(grad, 1, 128) @ weight, of_weight


def uneven(*shape):
    """Its blocks differ in size."""
    sizes = torch.logspace(0, 2, shape[-2])[:, None] * torch.logspace(0, 1, shape[-1])
    return normal(*shape, dtype=torch.bfloat16, size=sizes)


def test_a_linear_layer_rounds_as_the_manual_says():
    x, weight, grad = uneven(150, 136), uneven(144, 136), uneven(150, 144)
    y = gemmloom.linear(x.unflatten(0, (3, 50)), weight, input_format=FP8).flatten(0, 1)
    found = y, *torch.autograd.grad(y, (x, weight), grad)
    assert_all_near(found, fp8_products(x, weight, grad), 4e-3)
    with torch.no_grad():
        assert_equal(gemmloom.linear(x, weight, input_format=FP8), y)


def test_each_group_has_its_own_scales_along_the_tokens():
    x, weights, grad = uneven(200, 136), uneven(4, 16, 136), uneven(200, 16)
    x.data[190:] = grad.data[190:] = torch.nan
    y = gemmloom.grouped_linear(
        x, weights, offsets=indices(5, 3, 140, 190, device=DEVICE), input_format=FP8
    )
    of_x, of_weights = torch.autograd.grad(y, (x, weights), grad)
    for expert, rows in ((0, slice(5)), (2, slice(5, 140)), (3, slice(140, 190))):
        wanted = fp8_products(x[rows], weights[expert], grad[rows])
        assert_all_near((y[rows], of_x[rows], of_weights[expert]), wanted, 4e-3)
    assert not of_weights[1].any() and not of_x[190:].any()


def test_masked_groups_in_fp8():
    arguments = {
        "x": normal(2, 9, 16, dtype=torch.bfloat16),
        "weights": normal(2, 8, 16, dtype=torch.bfloat16),
    }
    counts = indices(4, 9, device=DEVICE)
    found = with_gradients(
        partial(gemmloom.grouped_linear, counts=counts, input_format=FP8), arguments
    )
    assert_all_near(found, with_gradients(partial(by_groups, counts=counts), arguments), 0.06)


def test_experts_in_fp8():
    arguments = layer(150, 136, 40, dtype=torch.bfloat16)
    found = with_gradients(partial(gemmloom.moe, input_format=FP8), arguments)
    wanted = with_gradients(reference, arguments)
    assert_all_near(found, wanted, 0.1)
    assert all((x - y).norm() > 0.02 * y.norm() for x, y in zip(found, wanted, strict=True))
    with torch.no_grad():
        assert_near(gemmloom.moe(**arguments, input_format=FP8), found[0], 0.06)


@pytest.mark.parametrize("kind", ["qwen3_moe", "gpt_oss"])
@pytest.mark.parametrize(
    ("options", "share"), [({"precision": "exact"}, 0.05), ({"input_format": FP8}, 0.25)], ids=str
)
def test_a_swapped_model_trains(kind, options, share, capsys):
    def gradients(model):
        model.train()(TOKENS, labels=TOKENS).loss.backward()
        return torch.cat([x.grad.flatten() for x in model.parameters()])

    stock = small(kind)
    ours = gemmloom.torch.swap_linears(copy.deepcopy(stock), **options)
    assert_near(gradients(ours), gradients(stock), share)
    report = capsys.readouterr().err
    assert ("set FP8 in 1" in report and "output head" in report) == ("input_format" in options)


@pytest.mark.parametrize("is_large", [False, True])
def test_by_default_only_large_eager_experts_train_through_moe(is_large, monkeypatch):
    def gradients(model):
        with torch.profiler.profile() as seen:
            model.train()(TOKENS, labels=TOKENS).loss.backward()
        ours = any("gemmloom::moe" in event.name for event in seen.events())
        return ours, torch.cat([x.grad.flatten() for x in model.parameters()])

    if is_large:
        monkeypatch.setattr(gemmloom.torch._policy, "_LEAST_EAGER_WORK", 40 * 128 * 64)
    monkeypatch.setenv("GEMMLOOM_EMULATE", "1")
    ours, found = gradients(gemmloom.torch.swap_linears(small("qwen3_moe"), quiet=True))
    assert ours == is_large
    assert_near(found, gradients(small("qwen3_moe"))[1], 0.05)


def test_lora_on_frozen_weights_in_fp8():
    def gradients(model):
        peft = peer("peft")
        torch.manual_seed(1)
        adapters = peft.LoraConfig(target_modules=["q_proj", "o_proj"], init_lora_weights=False)
        model = peft.get_peft_model(model, adapters)
        model(TOKENS, labels=TOKENS).loss.backward()
        return torch.cat([x.grad.flatten() for x in model.parameters() if x.requires_grad])

    ours = gemmloom.torch.swap_linears(small("qwen3_moe"), input_format=FP8, quiet=True)
    assert_near(gradients(ours), gradients(small("qwen3_moe")), 0.25)


def test_fp8_training_refuses_other_formats():
    for options in ({"input_format": "int8"}, {"input_format": FP8, "quantize": FP8}):
        with pytest.raises(ValueError, match="input_format must be an FP8 format"):
            gemmloom.torch.swap_linears(torch.nn.Linear(32, 32), **options)
