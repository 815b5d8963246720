"""The loaders, against other people's packers and decoders."""

import numpy as np
import pytest
import torch
from quantized_support import activations, exact_linear, spread
from torch_support import assert_equal, peer

import gemmloom

N, K, GROUP = 32, 128, 32


def check(weight, values):
    assert_equal(weight.dequantize(), values.float())
    x = activations(3, values.shape[-1])
    assert_equal(exact_linear(x, weight), x.float() @ values.float().T)


def on_a_grid(symmetric=False, lowest_zero=0, bits=4):
    """A layer whose weights are exactly codes, with its scales and zero points as (N, groups)."""
    scales = 2.0 ** torch.randint(-3, 1, (N, K // GROUP))
    zeros = torch.randint_like(scales, lowest_zero, 2**bits)
    if symmetric:
        zeros.fill_(2 ** (bits - 1))
    layer = torch.nn.Linear(K, N, bias=False).requires_grad_(False)
    each = [spread(grid, (N, K), (1, GROUP)) for grid in (zeros, scales)]
    layer.weight.copy_((torch.randint(2**bits, (N, K)) - each[0]) * each[1])
    return layer, scales, zeros


def gptq_layer(checkpoint_format, symmetric=False, bits=4):
    name = "qlinear_torch_zp" if checkpoint_format == "gptq" else "qlinear_torch"
    packed = peer(f"auto_round_extension.torch.{name}").QuantLinear(
        bits, GROUP, K, N, False, g_idx=True
    )
    layer, scales, zeros = on_a_grid(symmetric, int(checkpoint_format == "gptq"), bits)
    packed.device = "cpu"
    packed.pack(layer, scales, zeros.int(), device="cpu")
    return packed, layer.weight


@pytest.mark.parametrize("symmetric", [False, True])
@pytest.mark.parametrize("checkpoint_format", ["gptq", "gptq_v2"])
@pytest.mark.parametrize("bits", [4, 8])
def test_gptq_as_auto_round_packs_it(checkpoint_format, symmetric, bits):
    packed, values = gptq_layer(checkpoint_format, symmetric, bits)
    for g_idx in (packed.g_idx, None):
        weight = gemmloom.from_gptq(
            packed.qweight, packed.qzeros, packed.scales, g_idx, checkpoint_format=checkpoint_format
        )
        assert (weight.block, weight.group_index) == ((1, GROUP), None)
        assert (weight.zero_point is None) == symmetric
        check(weight, values)


def test_gptq_with_act_order_as_auto_round_reads_it():
    packed, in_order = gptq_layer("gptq")
    packed.g_idx = packed.g_idx[torch.randperm(K)]
    values = packed(torch.eye(K)).T
    assert not torch.equal(values, in_order)
    tensors = packed.qweight, packed.qzeros, packed.scales, packed.g_idx
    check(gemmloom.from_gptq(*tensors, checkpoint_format="gptq"), values)
    arrays = [tensor.numpy() for tensor in tensors]
    np.testing.assert_array_equal(
        gemmloom.from_gptq(*arrays, checkpoint_format="gptq").dequantize(), values
    )


def test_awq_as_auto_round_packs_it_and_compressed_tensors_converts_it():
    layer, scales, zeros = on_a_grid()
    packer = peer("auto_round.export.export_to_awq.utils").WQLinear_GEMM
    packed = packer.from_linear(layer, 4, GROUP, scales=scales.T, zeros=zeros.T, device="cpu")
    tensors = {"qweight": packed.qweight, "qzeros": packed.qzeros, "scales": packed.scales}
    check(gemmloom.from_awq(**tensors), layer.weight)
    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    np.testing.assert_array_equal(gemmloom.from_awq(**arrays).dequantize(), layer.weight)

    converter = peer("compressed_tensors.entrypoints.convert.converters.autoawq").AutoAWQConverter
    state = converter(group_size=GROUP).process({f"a.{name}": t for name, t in tensors.items()})
    check(load({name.removeprefix("a."): tensor for name, tensor in state.items()}), layer.weight)


def test_mxfp4_as_transformers_decodes_it():
    decode = peer("transformers.integrations.mxfp4").convert_moe_packed_tensors
    blocks = torch.randint(256, (2, N, 3, 16), dtype=torch.uint8)
    scales = torch.randint(124, 130, (2, N, 3), dtype=torch.uint8)
    experts, values = gemmloom.from_mxfp4(blocks, scales), decode(blocks, scales).mT
    assert experts.data.data_ptr() == blocks.data_ptr()
    assert_equal(experts.dequantize(torch.bfloat16), values)
    check(experts[1], values[1])


def load(state, **options):
    return gemmloom.from_compressed_tensors(
        state.pop("weight_packed" if "weight_packed" in state else "weight"), **state, **options
    )


GROUPED = {"strategy": "group", "group_size": GROUP}
MX = {"type": "float", "scale_dtype": torch.uint8, **GROUPED}
NVFP4 = {"type": "float", "num_bits": 4, "strategy": "tensor_group", "group_size": 16}


@pytest.mark.parametrize(
    ("format", "grid", "recipe"),
    [
        ("pack-quantized", (20, 4), {"num_bits": 4, **GROUPED}),
        ("pack-quantized", (20, 4), {"num_bits": 4, "symmetric": False, **GROUPED}),
        ("pack-quantized", (20, 1), {"num_bits": 8, "symmetric": False, "strategy": "channel"}),
        ("int-quantized", (20, 1), {"strategy": "channel"}),
        ("float-quantized", (1,), {"type": "float", "strategy": "tensor"}),
        ("float-quantized", (20, 1), {"type": "float", "strategy": "channel"}),
        (
            "float-quantized",
            (2, 2),
            {"type": "float", "strategy": "block", "block_structure": [16, 64]},
        ),
        ("mxfp4-pack-quantized", (20, 4), {"num_bits": 4, **MX}),
        ("mxfp8-quantized", (20, 4), MX),
        ("nvfp4-pack-quantized", (20, 8), NVFP4),
    ],
    ids=str,
)
def test_compressed_tensors_as_that_package_packs_and_decodes_them(format, grid, recipe):
    schemes = peer("compressed_tensors.quantization")
    compressor = peer("compressed_tensors.compressors").BaseCompressor.get_value_from_registry(
        format
    )
    scheme = schemes.QuantizationScheme(
        targets=["Linear"], weights=schemes.QuantizationArgs(**recipe)
    )
    state = {
        "weight": torch.randint(-24, 25, (20, K)) / 8,
        "weight_scale": 2.0 ** torch.randint(-3, 0, grid),
    }
    if not recipe.get("symmetric", True):
        state["weight_zero_point"] = torch.randint(-8, 8, grid, dtype=torch.int8)
    if recipe is NVFP4:
        state["weight_global_scale"] = torch.tensor([0.25])
    stored = compressor.compress(state, scheme)
    values = compressor.decompress(stored, scheme)["weight"]
    check(load(stored, block=recipe.get("block_structure")), values)


def words(*shape):
    return torch.zeros(shape, dtype=torch.int32)


def gptq_zero_points(*stored):
    qzeros = torch.tensor([stored]).to(torch.int32)
    n = 8 * len(stored)
    weight = gemmloom.from_gptq(words(4, n), qzeros, torch.ones(1, n), checkpoint_format="gptq")
    return weight.zero_point.flatten().tolist()


def test_the_old_format_borrows_between_zero_points_as_gptqmodel_does():
    assert gptq_zero_points(0x88888708 - 0x11111111) == [8, 0, 7, 8, 8, 8, 8, 8]
    zeros = torch.randint(16, (64, 8))
    packed = (zeros << 4 * torch.arange(8)).sum(-1) - 0x11111111
    assert gptq_zero_points(*packed.tolist()) == zeros.flatten().tolist()
    assert gptq_zero_points(0xF7777777) == [8] * 7 + [0]  # both writers agree on the last


def test_zero_points_that_autogptq_overwrote_are_refused():
    with pytest.raises(ValueError, match="run of 15s"):
        gptq_zero_points(0x77777777, 0xFFFFFFF7)


def test_a_g_idx_that_contradicts_the_groups_is_refused():
    for options in ({"group_size": 128}, {}):
        with pytest.raises(ValueError, match="192 of 192 columns in one group"):
            gptq(g_idx=words(192), **options)
    with pytest.raises(ValueError, match="contradicts 2 groups of 64"):
        gptq(g_idx=torch.arange(192) // 96, group_size=64)
    with pytest.raises(ValueError, match="contradicts 2 groups"):
        gemmloom.from_compressed_tensors(
            words(4, 64).char(), torch.ones(4, 2), weight_g_idx=words(64)
        )


@pytest.mark.parametrize("grid", [(4,), (4, 1), (4, 2), (4, 256), (4, 256, 1), (4, 2, 1)], ids=str)
def test_stacked_experts_each_have_their_own_scales(grid):
    codes, scales = (
        torch.randint(-2, 3, (4, 256, 128)),
        1.0 + torch.randperm(torch.Size(grid).numel()),
    )
    weight = gemmloom.from_compressed_tensors(codes.to(torch.float8_e4m3fn), scales.view(grid))
    each_row = scales.view(4, -1, 1).repeat_interleave(1024 // len(scales), 1)
    assert_equal(weight.dequantize(), codes * each_row)


def test_stacked_packed_experts_keep_their_shapes_and_zero_points():
    weight = gemmloom.from_compressed_tensors(
        words(4, 16, 2),
        torch.ones(4, 1),
        weight_shape=torch.tensor([[16, 16]] * 4),
        weight_zero_point=torch.arange(4, dtype=torch.int8)[:, None],
    )
    assert_equal(weight.dequantize(), (-8.0 - torch.arange(4))[:, None, None].expand(4, 16, 16))


@pytest.mark.parametrize("grid", [(3,), (3, 1)])
def test_the_scales_of_fused_layers_are_not_guessed(grid):
    qkv = words(1024 + 256 + 256, 256).char()
    with pytest.raises(ValueError, match="3 scales for 1536 rows"):
        gemmloom.from_compressed_tensors(qkv, torch.ones(grid))


@pytest.mark.parametrize("bits", [2, 3, 5, 6, 7])
def test_other_widths_are_refused_by_name(bits):
    pack = peer("compressed_tensors.compressors.pack_quantized.helpers").pack_to_int32
    packed = pack(torch.randint(-2, 2, (N, K), dtype=torch.int8), bits)
    by_words = torch.randint(2**28, (N, -(-K // (32 // bits))), dtype=torch.int32)
    for weight in (packed, by_words):
        with pytest.raises(ValueError, match=f"{bits}-bit"):
            gemmloom.from_compressed_tensors(weight, torch.ones(N, 1), weight_shape=(N, K))
    zeros, scales = words(1, bits), torch.ones(1, N)
    with pytest.raises(ValueError, match=f"{bits}-bit GPTQ"):
        gemmloom.from_gptq(words(4 * bits, N), zeros, scales, checkpoint_format="gptq")
    with pytest.raises(ValueError, match=f"{bits}-bit AWQ"):
        gemmloom.from_awq(words(K, bits), zeros, scales)


def test_other_floats_are_refused_by_name():
    with pytest.raises(ValueError, match="NVFP4"):
        gemmloom.from_compressed_tensors(words(N, 64).byte(), words(N, 8).to(torch.float8_e4m3fn))
    with pytest.raises(ValueError, match="MXFP6"):
        gemmloom.from_compressed_tensors(words(N, 96).byte(), words(N, 4).byte())
    with pytest.raises(ValueError, match="MXFP6"):
        gemmloom.from_mxfp4(words(N, 4, 24).byte(), words(N, 4).byte())


def gptq(qzeros=(2, 1), g_idx=None, checkpoint_format="gptq", **options):
    tensors = words(24, 8), words(*qzeros), torch.ones(2, 8), g_idx
    return gemmloom.from_gptq(*tensors, checkpoint_format=checkpoint_format, **options)


def test_a_last_group_that_is_short_is_not_guessed():
    assert gptq(group_size=128).block == gptq(g_idx=torch.arange(192) // 128).block == (1, 128)
    with pytest.raises(ValueError, match="pass group_size"):
        gptq()


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gptq(checkpoint_format="marlin"), ValueError, "gptq or gptq_v2"),
        (lambda: gptq(qzeros=(3, 1)), ValueError, r"qzeros has shape \(3, 1\).*needs \(2, 1\)"),
        (lambda: gptq(qzeros=(2, 5)), ValueError, r"qzeros has shape \(2, 5\)"),
        (lambda: gptq(g_idx=words(192) + 2), ValueError, "g_idx must be from 0 to 1"),
        (lambda: gptq(g_idx=words(96)), ValueError, r"needs \(192,\)"),
        (
            lambda: gemmloom.from_awq(words(64, 1), words(2, 1), torch.ones(8, 2)),
            ValueError,
            "scales has",
        ),
        (lambda: gemmloom.from_awq(torch.ones(64, 1), None, None), TypeError, "qweight is float32"),
        (
            lambda: gemmloom.from_mxfp4(words(4, 2, 16).byte(), words(4, 1).byte()),
            ValueError,
            r"needs \(4, 2\)",
        ),
        (
            lambda: gemmloom.from_compressed_tensors(words(4, 2), torch.ones(4, 1)),
            ValueError,
            "weight_shape must",
        ),
        (
            lambda: gemmloom.from_compressed_tensors(words(576, 256).char(), torch.ones(5, 2)),
            ValueError,
            "pass block",
        ),
    ],
)
def test_tensors_that_do_not_fit_are_refused(call, error, message):
    with pytest.raises(error, match=message):
        call()
