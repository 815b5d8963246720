"""from_pretrained, on checkpoints that the formats' own packages write."""

import copy
import json
import re

import pytest
import safetensors.torch
import torch
import transformers
from model_support import DEVICE, assert_near, logits, small
from torch_support import peer

from gemmloom.transformers import from_pretrained

REAL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WIDE = {"hidden_size": 128, "moe_intermediate_size": 128, "head_dim": 64}


def by_auto_round(model, folder, scheme, format, **options):
    """Returns the folder, and the model with the values that it rounded to."""
    tokenizers = peer("tokenizers")
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"a": 0}, "a"))
    rounder = peer("auto_round").AutoRound(
        model.cpu(), transformers.PreTrainedTokenizerFast(tokenizer_object=words), scheme=scheme,
        iters=0, disable_opt_rtn=True, device_map="cpu", **options,
    )  # fmt: skip
    rounded = copy.deepcopy(rounder.quantize()[0])
    rounder.save_quantized(str(folder), format=format)
    return next(folder.rglob("config.json")).parent, rounded.to(DEVICE, torch.bfloat16).eval()


def by_compressed_tensors(model, folder, preset):
    """Returns the folder, and the model as that package decompresses it."""
    package, schemes = peer("compressed_tensors"), peer("compressed_tensors.quantization")
    scheme = schemes.preset_name_to_scheme(preset, ["Linear"])
    recipe = scheme.weights
    if recipe.group_size == 128:
        recipe.group_size = 64
    config = schemes.QuantizationConfig(config_groups={"group_0": scheme}, ignore=["lm_head"])
    schemes.apply_quantization_config(model.cpu(), config, show_progress=False)
    for layer in [x for x in model.modules() if hasattr(x, "weight_scale")]:
        weight, outer = layer.weight.detach(), None
        if hasattr(layer, "weight_global_scale"):
            outer = schemes.utils.generate_gparam(weight.min(), weight.max())
            layer.weight_global_scale.data = outer
        rows, groups = (*layer.weight_scale.shape, 1)[:2]
        blocks = weight.view(rows, len(weight) // rows, groups, -1)
        ends = blocks.amin((1, 3)), blocks.amax((1, 3))
        grids = schemes.utils.calculate_qparams(*ends, recipe, outer)
        for name, grid in zip(("weight_scale", "weight_zero_point"), grids, strict=True):
            if hasattr(layer, name):
                getattr(layer, name).data.copy_(grid.view_as(getattr(layer, name)))
        for name in ("input_scale", "input_global_scale"):
            if hasattr(layer, name):
                getattr(layer, name).data.fill_(1)
    compressor = package.ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained(folder, max_shard_size="40KB" if model.config.vocab_size < 99 else "50MB")
    compressor.update_config(folder)
    compressor.decompress_model(model)
    plain = transformers.AutoModelForCausalLM.from_config(model.config, dtype=torch.bfloat16)
    assert not plain.load_state_dict(model.state_dict(), strict=False).missing_keys
    return folder, plain.to(DEVICE).eval()


def check(folder, decoded, share=0.02):
    model = from_pretrained(folder, quiet=True)
    assert_near(logits(model), logits(decoded), share)
    floats = [name for name, x in model.named_parameters() if x.dim() > 1]
    assert [x for x in floats if not re.search(r"embed|lm_head|\.gate\.|router|_bias", x)] == []
    return model


@pytest.mark.parametrize(
    ("kind", "scheme", "format", "options"),
    [
        ("qwen2", "W4A16", "auto_gptq", {"group_size": 32}),
        ("qwen3_moe", "W8A16", "auto_gptq", {"group_size": 32}),
        ("mixtral", "W4A16", "auto_awq", {"group_size": 32, "sym": False}),
        ("qwen3_moe", "W4A16", "llm_compressor", {}),
        ("qwen3_moe", "FP8_BLOCK", "fp8", {}),
    ],
    ids=str,
)
def test_as_auto_round_writes_them(kind, scheme, format, options, tmp_path, calls):
    folder, rounded = by_auto_round(small(kind, **WIDE), tmp_path, scheme, format, **options)
    check(folder, rounded, 0.15 if format == "fp8" else 0.03)
    assert ("moe" in calls) == (kind != "qwen2")


PRESETS = {
    "W4A16": 0.02, "W4A16_ASYM": 0.02, "W8A16": 0.02, "MXFP4A16": 0.02, "NVFP4": 0.02,
    "W8A8": 0.05, "FP8": 0.15, "FP8_DYNAMIC": 0.15, "FP8_BLOCK": 0.15,
}  # fmt: skip


@pytest.mark.parametrize("preset", PRESETS)
def test_as_compressed_tensors_writes_them_in_several_files(preset, tmp_path, calls):
    folder, decoded = by_compressed_tensors(small("llama", **WIDE), tmp_path, preset)
    assert len(list(folder.glob("*.safetensors"))) > 1
    model = check(folder, decoded, PRESETS[preset])
    calls.clear()
    logits(model)
    assert len(calls) == 5
    layers = [each.model.layers[0].mlp.down_proj for each in (model, decoded)]
    assert_near(layers[0].weight + 0, layers[1].weight, 0.004)


def edit(folder, change):
    config = json.loads((folder / "config.json").read_text())
    tensors = {}
    for file in folder.glob("model*.safetensors*"):
        if file.suffix != ".json":
            tensors |= {x: y.clone() for x, y in safetensors.torch.load_file(file).items()}
        file.unlink()
    change(config, tensors)
    (folder / "config.json").write_text(json.dumps(config))
    safetensors.torch.save_file(tensors, folder / "model.safetensors")


def test_act_order(tmp_path, calls):
    model = small("llama", intermediate_size=64)  # that package decodes no N over K
    folder, rounded = by_auto_round(model, tmp_path, "W4A16", "auto_gptq", group_size=32)
    packed = peer("auto_round_extension.torch.qlinear_torch_zp").QuantLinear

    def shuffle(config, tensors):
        config["quantization_config"]["desc_act"] = True
        for name in [key.removesuffix(".g_idx") for key in tensors if key.endswith("g_idx")]:
            layer = rounded.get_submodule(name)
            tensors[f"{name}.g_idx"] = tensors[f"{name}.g_idx"][torch.randperm(layer.in_features)]
            theirs = packed(4, 32, layer.in_features, layer.out_features, False, g_idx=True)
            for part in ("qweight", "qzeros", "scales", "g_idx"):
                setattr(theirs, part, tensors[f"{name}.{part}"])
            layer.weight.data.copy_(theirs(torch.eye(layer.in_features)).T)

    edit(folder, shuffle)
    assert check(folder, rounded, 0.03).model.layers[0].mlp.up_proj.weight_order is not None


def test_mxfp4_experts_as_transformers_decodes_them(tmp_path, calls):
    model = small("gpt_oss")
    model.save_pretrained(tmp_path)
    decode = peer("transformers.integrations.mxfp4").convert_moe_packed_tensors

    def pack(config, tensors):
        config["quantization_config"] = {"quant_method": "mxfp4"}
        for name in [key for key in tensors if re.search(r"experts\.\w+_proj$", key)]:
            experts, k, n = tensors.pop(name).shape
            blocks = torch.randint(256, (experts, n, k // 32, 16), dtype=torch.uint8)
            scales = torch.randint(121, 124, (experts, n, k // 32), dtype=torch.uint8)
            tensors |= {f"{name}_blocks": blocks, f"{name}_scales": scales}
            model.get_parameter(name).data.copy_(decode(blocks, scales))

    edit(tmp_path, pack)
    loaded = from_pretrained(tmp_path)
    assert_near(logits(loaded), logits(model))
    assert loaded.model.layers[0].mlp.experts.down_proj_codes.dtype == torch.uint8


def test_modelopts_names(tmp_path, calls):
    folder, decoded = by_compressed_tensors(small("llama"), tmp_path, "NVFP4A16")

    def rename(config, tensors):
        del config["quantization_config"]
        (folder / "hf_quant_config.json").write_text('{"quantization": {"quant_algo": "NVFP4"}}')
        for name in [key.removesuffix("_packed") for key in tensors if key.endswith("_packed")]:
            tensors[name] = tensors.pop(f"{name}_packed")
            tensors[f"{name}_scale_2"] = 1 / tensors.pop(f"{name}_global_scale")[0]

    edit(folder, rename)
    check(folder, decoded)


def test_a_checkpoint_of_floats_is_swapped_or_quantised(tmp_path, calls):
    model = small("mixtral")
    model.save_pretrained(tmp_path)
    assert_near(logits(from_pretrained(tmp_path, quantize="int8")), logits(model), 0.04)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"quant_method": "bitsandbytes"}, "'bitsandbytes'"),
        ({"quant_method": "gptq", "bits": 3}, "gptq with bits 3"),
        ({"quant_method": "gptq", "checkpoint_format": "marlin"}, "'marlin'"),
        ({"quant_method": "awq", "version": "GEMV"}, "awq with version 'gemv'"),
        ({"quant_method": "modelopt", "quant_algo": "W4A8_AWQ"}, "w4a8_awq"),
        ({"quant_method": "compressed-tensors", "format": "marlin-24"}, "marlin-24"),
        ({"quant_method": "compressed-tensors", "transform_config": {"a": 1}}, "transform_config"),
    ],
)
def test_other_schemes_are_refused_by_name(settings, message, tmp_path):
    transformers.LlamaConfig(quantization_config=settings).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match=f"cannot run .*{message}"):
        from_pretrained(tmp_path)


UP = "model.layers.0.mlp.up_proj"


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda tensors: tensors.pop("model.norm.weight"), "lacks 1 tensors, such as model.norm"),
        (lambda tensors: tensors.pop(f"{UP}.weight_scale"), "up_proj: weight is torch.float8"),
        (lambda tensors: tensors.pop(f"{UP}.weight"), "up_proj: it lacks weight"),
        (lambda tensors: tensors.update({f"{UP}.pre_quant_scale": torch.ones(64)}), "pre_quant"),
        (lambda tensors: tensors.update({f"{UP}.bias": torch.ones(128)}), "its bias"),
        (lambda tensors: tensors.update({"model.other.weight": torch.ones(1)}), "model.other"),
    ],
)
def test_tensors_that_do_not_fit_the_model_are_refused(change, message, tmp_path):
    folder, _ = by_compressed_tensors(small("llama"), tmp_path, "FP8_DYNAMIC")
    edit(folder, lambda _, tensors: change(tensors))
    with pytest.raises(ValueError, match=message):
        from_pretrained(folder)


@pytest.mark.wide
@pytest.mark.parametrize("scheme", ["gptq", "FP8_DYNAMIC", "NVFP4A16"])
def test_a_real_model(scheme, tmp_path, calls):
    try:
        model = transformers.AutoModelForCausalLM.from_pretrained(REAL, dtype=torch.bfloat16)
        tokens = transformers.AutoTokenizer.from_pretrained(REAL)("The capital of France is")
    except OSError as error:
        pytest.skip(f"{REAL} cannot be had: {error}")
    if scheme == "gptq":
        folder, decoded = by_auto_round(model, tmp_path, "W4A16", "auto_gptq", group_size=64)
    else:
        folder, decoded = by_compressed_tensors(model, tmp_path, scheme)
    tokens = torch.tensor([tokens.input_ids], device=DEVICE)
    found, wanted = logits(from_pretrained(folder), tokens), logits(decoded.float(), tokens)
    print("relative difference", (found - wanted).norm() / wanted.norm())
    assert_near(found, wanted, 0.2 if scheme == "FP8_DYNAMIC" else 0.05)
    assert wanted[0, -1, found[0, -1].argmax()] >= wanted[0, -1].topk(2).values[1]
