"""Meta tensors, and so torch.compile, accept and refuse what real ones do."""

import random

import pytest
import torch
from quantized_support import quantized

import gemmloom
from gemmloom import Epilogue, Quantized

TYPES = [torch.bfloat16, torch.float16, torch.float32, torch.float64, torch.int32, torch.int8]
OPTIONS = {
    "out_dtype": [*TYPES, "bfloat16", "int4", 3],
    "alpha": [2, "2", None],
    "beta": [0, 1.5, "1"],
    "activation": ["relu", "tanh", 1, Epilogue("acc * s", s=2.0), Epilogue("acc +")],
    "gate": ["halves", "interleaved", "thirds", None],
    "input_format": ["fp8_e4m3", "int8", "mxfp8", "nvfp4", "fp7"],
    "out_format": ["fp8_e4m3", "mxfp8", "int4", "fp7"],
    "precision": ["tf32", "fast_sums", "fast", None],
    "config": ["colour=red", 1],
    "max_sms": [0, -1, 1.5],
    "stride": [2, 0, (1, 1, 1), "1"],
    "padding": ["same", "valid", "full", -1, (1, 2), ()],
    "groups": [2, 3, 0],
    "spec": ["ij,kj", "...j,kj", "ij,jk->ik", "ii,kj->k", "ij->i", "ij,kj->z"],
    "format": ["int4", "mxfp4", "nvfp4", "fp7"],
    "block": [None, (1, 32), (0, 1), 16],
    "rule": ["ocp", "given", "best"],
}


def floats(*shape):
    return torch.zeros(shape, dtype=torch.bfloat16)


def valid_calls(rows):
    x, weight, experts = floats(rows, 32), floats(8, 32), floats(2, 8, 32)
    coded = quantized("fp8_e4m3", (8, 32), (1, 32))[0]
    ends, ids = torch.zeros(2, dtype=torch.int32), torch.zeros(rows, 2, dtype=torch.int32)
    images, filters, dy = floats(rows, 8, 4, 4), floats(8, 8, 1, 1), floats(rows, 8, 4, 4)
    result = {"residual": floats(rows, 8), "out": floats(rows, 8)}
    return [
        (gemmloom.matmul, {"a": x, "b": weight.T, "c": floats(8), "bias": floats(8), **result}),
        (gemmloom.linear, {"x": x, "weight": weight, "bias": floats(8), **result}),
        (gemmloom.linear, {"x": x, "weight": coded, "bias": floats(8)}),
        (gemmloom.grouped_linear, {"x": x, "weights": experts, "offsets": ends, **result}),
        (gemmloom.grouped_weight_grad, {"dy": floats(rows, 8), "x": x, "offsets": ends}),
        (gemmloom.einsum, {"spec": "ij,kj->ik", "a": x, "b": weight, "c": floats(8)}),
        (gemmloom.conv, {"x": images, "weight": filters, "bias": floats(8), "residual": dy}),
        (gemmloom.conv_input_grad, {"dy": dy, "weight": filters, "input_shape": images.shape}),
        (gemmloom.conv_weight_grad, {"dy": dy, "x": images, "weight_shape": filters.shape}),
        (gemmloom.quantize, {"x": x, "format": "fp8_e4m3", "block": (1, 16)}),
        (
            gemmloom.moe,
            {"x": x, "gate_up": floats(2, 16, 32), "down": floats(2, 32, 8), "topk_ids": ids}
            | {"topk_weights": floats(rows, 2), "down_bias": floats(2, 32)},
        ),
    ]


def damaged(draw, tensor):
    shape = list(tensor.shape)
    kind = draw.randrange(6)
    if kind == 0:
        return draw.choice([None, 1, "x"])
    if kind == 1:
        return torch.zeros(shape, dtype=draw.choice(TYPES))
    if kind == 2:
        shape = draw.choice([shape[1:], [1, *shape], [2, *shape]])
    else:
        shape[draw.randrange(len(shape))] = draw.choice([0, 1, 3])
    return torch.zeros(shape, dtype=tensor.dtype)


def moved(value, device):
    if isinstance(value, Quantized):
        parts = value.data.to(device), value.scale.to(device)
        return Quantized(*parts, format=value.format, block=value.block)
    return value.to(device, copy=True) if isinstance(value, torch.Tensor) else value


def outcome(function, arguments, device):
    try:
        result = function(**{name: moved(value, device) for name, value in arguments.items()})
    except (TypeError, ValueError) as error:
        return "refused", str(error)
    parts = [result.data, result.scale] if isinstance(result, Quantized) else [result]
    return "accepted", [(part.shape, part.dtype) for part in parts]


@pytest.mark.parametrize(
    ("rows", "draws"), [(0, 1500), pytest.param(3, 150, marks=pytest.mark.wide)]
)
def test_meta_and_real_calls_agree(rows, draws):
    """With no rows there is seldom a kernel to compile."""
    draw, calls, verdicts, differences = random.Random(rows), valid_calls(rows), [], []
    for _ in range(draws):
        function, valid = draw.choice(calls)
        takes = function.__code__.co_varnames
        arguments = {name: x for name, x in valid.items() if name != "out" or draw.random() < 0.3}
        for name in draw.sample([*arguments, *[x for x in OPTIONS if x in takes]], 2):
            if name in OPTIONS and draw.random() < 0.7:
                arguments[name] = draw.choice(OPTIONS[name])
            elif isinstance(arguments.get(name), torch.Tensor):
                arguments[name] = damaged(draw, arguments[name])
        real, meta = (outcome(function, arguments, device) for device in ("cpu", "meta"))
        verdicts.append(real[0])
        if real != meta and "accepted" in (real[0], meta[0]):
            differences.append((function.__name__, real, meta))
    assert differences == []
    assert min(verdicts.count("accepted"), verdicts.count("refused")) > draws // 10
