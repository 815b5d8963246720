"""Every row of the table of formats, and what NVFP4 adds."""

from pathlib import Path

import pytest
import torch
from quantized_support import E2M1, FLOAT8, activations, exact_linear, paired, spread
from torch_support import assert_equal

import gemmloom
from gemmloom._quantized.coding import FORMATS


def grid_of(format):
    """The magnitudes that its codes can have."""
    if format in FLOAT8:
        values = torch.arange(128, dtype=torch.uint8).view(FLOAT8[format]).float()
        return values[values.isfinite()]
    return {"int8": torch.arange(128.0), "int4": torch.arange(8.0)}.get(format, E2M1[:8])


@pytest.mark.parametrize("format", FORMATS)
def test_a_round_trip_keeps_values_that_the_format_can_hold(format, tmp_path):
    grid, block = grid_of(format), (1, FORMATS[format].block or 32)
    x = grid[torch.randint(len(grid), (24, 64))] * (torch.randint(2, (24, 64)) * 2 - 1)
    x[:, :: block[1]] = grid.max()
    powers = 2.0 ** torch.randint(-3, 1, (24, 64 // block[1]))
    powers[0, 0] = 1
    x *= spread(powers, x.shape, block) * (448 if format == "nvfp4" else 1)
    codes = gemmloom.quantize(x, format, block=block)
    assert (codes.format, codes.shape, codes.block) == (format, x.shape, block)
    assert_equal(codes.dequantize(), x)
    torch.save(codes, tmp_path / "codes.pt")
    assert_equal(torch.load(tmp_path / "codes.pt").dequantize(), x)
    assert_equal(exact_linear(torch.eye(64, dtype=torch.bfloat16), codes), x.T)


def nvfp4(*shape, outer=(1, 1)):
    codes = torch.randint(16, shape)
    scale = (torch.randint(1, 16, (*shape[:-1], shape[-1] // 16)) / 4).to(torch.float8_e4m3fn)
    factor = 2.0 ** torch.randint(-9, -3, (*shape[:-2], *outer))
    weight = gemmloom.Quantized(paired(codes), scale, format="nvfp4", outer_scale=factor)
    return weight, E2M1[codes] * spread(scale.float(), shape, (1, 16)) * factor


@pytest.mark.parametrize("outer", [(1, 1), (48, 1)])
def test_nvfp4_in_a_layer(outer):
    weight, values = nvfp4(48, 272, outer=outer)
    x, bias = activations(5, 272), torch.arange(48.0)
    sums = x.float() @ values.T + bias
    assert_equal(exact_linear(x, weight, bias), sums)
    assert_equal(exact_linear(x, weight.shard(0, 8, 40), bias[8:40]), sums[:, 8:40])
    shuffled = gemmloom.preshuffle(weight, gate="halves")
    gated = exact_linear(x, shuffled, bias, gate="halves", activation="relu")
    assert_equal(gated, sums[:, :24].relu() * sums[:, 24:])
    compiled = torch.compile(exact_linear, fullgraph=True, backend="aot_eager")
    assert_equal(compiled(x, weight, bias), sums)


def test_each_expert_has_its_own_outer_scale():
    weights, values = nvfp4(3, 16, 64)
    x, ends = activations(6, 64), torch.tensor([2, 2, 6], dtype=torch.int32)
    found = gemmloom.grouped_linear(x, weights, offsets=ends, out_dtype=torch.float32)
    assert_equal(found, torch.cat([x[:2].float() @ values[0].T, x[2:].float() @ values[2].T]))


def test_nvfp4_is_never_read_without_its_outer_scale():
    weight, _ = nvfp4(8, 32)
    with pytest.raises(TypeError, match="outer_scale"):
        gemmloom.Quantized(weight.data, weight.scale, format="nvfp4")


def test_nvfp4_as_modelopt_writes_and_reads_it():
    """The file holds what NVFP4QTensor of nvidia-modelopt 0.49 makes of `original`."""
    stored = torch.load(Path(__file__).with_name("modelopt_nvfp4.pt"))
    original, values = stored.pop("original"), stored.pop("values")
    for weight in (gemmloom.from_modelopt(**stored), gemmloom.quantize(original, "nvfp4")):
        torch.testing.assert_close(weight.dequantize(), values, rtol=3e-7, atol=0)


@pytest.mark.parametrize(("format", "steps"), [("int4", 15), ("int8", 255)])
@pytest.mark.parametrize("columns", [64, 77, 5])
def test_zero_points_span_each_block(format, steps, columns):
    x = torch.randn(2, 6, columns) + torch.linspace(-4, 4, 6)[:, None]
    x[0, 0] = 0
    for array in (x, x.numpy()):
        coded = gemmloom.quantize(array, format, block=(1, 32), symmetric=False)
        errors = (torch.as_tensor(coded.dequantize()) - x).split(32, -1)
        for error, block in zip(errors, x.split(32, -1), strict=True):
            span = block.amax(-1, True).clamp(min=0) - block.amin(-1, True).clamp(max=0)
            assert (error.abs() <= 0.5001 * span / steps).all()


def test_zero_points_hide_no_nan_and_fit_only_integers():
    x = torch.tensor([[1.0, torch.nan], [1.0, -torch.inf], [1.0, 3.0]])
    values = gemmloom.quantize(x, "int4", block=(1, None), symmetric=False).dequantize()
    assert values.isnan().tolist() == [[True, True], [True, True], [False, False]]
    for format, options in (("mxfp4", {}), ("int4", {"block": (2, 2)})):
        with pytest.raises(ValueError, match="zero points need"):
            gemmloom.quantize(x, format, symmetric=False, **options)
