"""Linear layers: a method for floats, and a kernel for each of vLLM's quantised schemes."""

from typing import Any

import torch
from torch import Tensor

import gemmloom
from gemmloom import Quantized
from gemmloom.vllm import _compat
from gemmloom.vllm._compat import kernels, quant_utils, scalar_types
from gemmloom.vllm._weights import Names, Stored, by_rows, from_words, store

FLOATS = torch.bfloat16, torch.float16
Verdict = tuple[bool, str | None]


def _unless(lacks: object, reason: str) -> Verdict:
    return (False, reason) if lacks else (True, None)


class Ours:
    """Runs on gemmloom."""

    scheme: str  # for the log


class _Dense(Ours):
    scheme = "float"

    def process_weights_after_loading(self, layer: Any) -> None:
        pass

    def apply(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Any:
        return gemmloom.linear(x, layer.weight, bias)


class GemmloomLinearMethod(_Dense, _compat.UnquantizedLinearMethod):
    pass


class GemmloomHeadMethod(_Dense, _compat.UnquantizedEmbeddingMethod):
    pass


class _Kernel(Ours):
    config: Any

    @classmethod
    def is_supported(cls, compute_capability: int | None = None) -> Verdict:
        return True, None  # or it would not be offered

    @classmethod
    def can_implement(cls, config: Any) -> Verdict:
        return _unless(getattr(config, "out_dtype", FLOATS[0]) not in FLOATS, "needs 16 bits")


class _WeightOnly(_Kernel):
    stored: Stored

    @classmethod
    def executed_activation_key(cls, activation_quant_key: Any) -> None:
        return None

    def apply_weights(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Any:
        return gemmloom.linear(x, self.stored.of(layer), bias)


class GemmloomFp8Kernel(_Kernel, kernels.Fp8LinearKernel):
    """vLLM quantises the activations, since it can fuse that into what comes before."""

    scheme = "FP8"

    def input_quant_key(self) -> Any:
        key = self.config.activation_quant_key
        return (
            key
            if key in (quant_utils.kFp8StaticTensorSym, quant_utils.kFp8DynamicTokenSym)
            else None
        )

    def apply_scaled_mm(
        self, *, A: Tensor, B: Tensor, out_dtype: torch.dtype, As: Tensor, Bs: Tensor,
        bias: Tensor | None, output_shape: list[int],
    ) -> Any:  # fmt: skip
        has_one_scale = self.config.activation_quant_key.scale.group_shape.is_per_tensor()
        x = Quantized(A, As, format="fp8_e4m3", block=(None if has_one_scale else 1, None))
        return gemmloom.linear(x, by_rows(B.mT, Bs), bias, out_dtype=out_dtype).view(output_shape)


class GemmloomFp8BlockKernel(_Kernel, _compat.Fp8BlockLinearKernel):
    """Activations come as floats, unless the layer before has quantised them."""

    scheme = "block FP8"
    apply_input_quant = False  # ours is quicker than vLLM's, even one fused with a norm

    @classmethod
    def can_implement(cls, config: Any) -> Verdict:
        if config.activation_quant_key.scale.static:
            return False, "needs dynamic scales"
        return super().can_implement(config)

    def input_quant_key(self) -> Any:
        key = self.config.activation_quant_key
        return key if key == quant_utils.kFp8Dynamic128Sym else None

    def apply_block_scaled_mm(self, A: Tensor, B: Tensor, As: Tensor, Bs: Tensor) -> Any:
        block = tuple(self.config.weight_quant_key.scale.group_shape)
        weight = Quantized(B, Bs, format="fp8_e4m3", block=block)
        if A.dtype != torch.float8_e4m3fn:
            return gemmloom.linear(
                A, weight, input_format="fp8_e4m3", out_dtype=self.config.out_dtype
            )
        x = Quantized(A, As, format="fp8_e4m3", block=(1, block[1]))
        return gemmloom.linear(x, weight, out_dtype=self.config.out_dtype)


class GemmloomFp8WeightKernel(_WeightOnly, kernels.Fp8LinearKernel):
    scheme = "FP8 weight"

    def process_weights_after_loading(self, layer: Any) -> None:
        name = (
            "weight_scale"
            if getattr(layer, "weight_scale_inv", None) is None
            else "weight_scale_inv"
        )
        block, scales = tuple(self.config.weight_quant_key.scale.group_shape), getattr(layer, name)
        if min(block) > 1:
            weight = Quantized(layer.weight, scales, format="fp8_e4m3", block=block)
        else:
            weight = by_rows(layer.weight.mT, scales)
        self.stored = store(layer, Names("weight", name), weight)

    def apply_scaled_mm(self, **_: Any) -> Any:
        raise TypeError("its activations are not quantised")


class GemmloomInt8Kernel(_Kernel, kernels.Int8LinearKernel):
    scheme = "int8"

    @classmethod
    def can_implement(cls, config: Any) -> Verdict:
        return _unless(not config.input_symmetric, "needs symmetric activations")

    def process_weights_after_loading(self, layer: Any) -> None:
        names, self.input_scale = Names(*self.layer_param_names[:2]), self.layer_param_names[2]
        codes, scales = getattr(layer, names.data), getattr(layer, names.scale)
        self.stored = store(layer, names, by_rows(codes, scales, layer.logical_widths))
        if self.config.is_static_input_scheme:
            _compat.replace_parameter(
                layer, self.input_scale, getattr(layer, self.input_scale).max()
            )

    def apply_weights(self, layer: Any, x: Tensor, bias: Tensor | None = None) -> Any:
        weight = self.stored.of(layer)
        if not self.config.is_static_input_scheme:
            return gemmloom.linear(x, weight, bias, input_format="int8")
        scale = getattr(layer, self.input_scale)
        codes = gemmloom.quantize(x, "int8", block=(None, None), scale=scale)
        return gemmloom.linear(codes, weight, bias, out_dtype=x.dtype)


class GemmloomIntegerKernel(_WeightOnly, kernels.MPLinearKernel):
    """For AWQ, GPTQ and compressed-tensors."""

    scheme = "integer weight"

    def __init__(self, config: Any, **names: str) -> None:
        # vLLM would delete unused zero points, and then fail to reload them.
        unused = {} if config.zero_points else {"w_zp_param_name": None}
        super().__init__(config, **names | unused)

    @classmethod
    def get_min_capability(cls) -> int:
        return 0

    @classmethod
    def can_implement(cls, config: Any) -> Verdict:
        types = scalar_types
        known = (
            (types.uint4, types.uint8) if config.zero_points else (types.uint4b8, types.uint8b128)
        )
        if config.act_type not in FLOATS or config.out_type not in (None, config.act_type):
            return False, "needs 16-bit activations"
        if config.partition_weight_shape[0] % max(config.group_size, 8):
            return False, "needs whole groups"
        return _unless(config.weight_type not in known, "needs 4 or 8 bits")

    def process_weights_after_loading(self, layer: Any) -> None:
        config = self.config
        names = Names(self.w_q_name, self.w_s_name, self.w_zp_name)
        words, scales = [
            part.mT if part.output_dim == 1 else part
            for part in (getattr(layer, names.data), getattr(layer, names.scale))
        ]
        zeros = None if names.zero_point is None else getattr(layer, names.zero_point)
        weight = from_words(words, scales, zeros, config.weight_type.size_bits, config.group_size)
        self.stored = store(layer, names, weight)


class GemmloomMxFp4Kernel(_WeightOnly, kernels.MxFp4LinearKernel):
    scheme = "MXFP4"

    def process_weights_after_loading(self, layer: Any) -> None:
        self.stored = Stored(Names("weight", "weight_scale"), "mxfp4", None)


class GemmloomNvFp4Kernel(_WeightOnly, kernels.NvFp4LinearKernel):
    scheme = "NVFP4"

    def process_weights_after_loading(self, layer: Any) -> None:
        names = Names("weight", "weight_scale", outer_scale="weight_global_scale")
        self.stored = Stored(names, "nvfp4", None)


# By vLLM's names.
KERNELS = {
    "fp8_w8a8": GemmloomFp8Kernel,
    "fp8_block_w8a8": GemmloomFp8BlockKernel,
    "w8a16_fp8": GemmloomFp8WeightKernel,
    "int8_w8a8": GemmloomInt8Kernel,
    "mixed_precision": GemmloomIntegerKernel,
    "mxfp4": GemmloomMxFp4Kernel,
    "nvfp4_w4a4": GemmloomNvFp4Kernel,
    "nvfp4_w4a16": GemmloomNvFp4Kernel,
}
