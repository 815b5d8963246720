#!/usr/bin/env python3
"""vLLM with the plug-in, beside stock vLLM. Needs a GPU and vLLM.

`layers` times vLLM's own layers in CUDA graphs, and verifies what the graphs gave. `engine` times
whole requests. Weights are seeded, and the same in every layer. models.py has the method.
"""

import argparse
import os
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

os.environ |= {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "HF_HUB_OFFLINE": "1"}
os.environ |= {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
os.environ |= {"VLLM_ENABLE_V1_MULTIPROCESSING": "0", "VLLM_LOGGING_STREAM": "ext://sys.stderr"}

import models
import pairing
import torch
from model_jobs import Turn, config_of
from torch import Tensor
from vllm import LLM, EngineArgs, SamplingParams, distributed
from vllm.config import set_current_vllm_config
from vllm.model_executor import model_loader
from vllm.v1.worker.workspace import init_workspace_manager

import gemmloom

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TOKENS, BATCHES, PROMPT, ANSWER = (1, 16, 128, 2048), (1, 32), 128, 64
FLOATS_STAY = ["lm_head", "re:.*mlp.gate$"]


def compressed(format: str, weights: dict[str, Any], inputs: Any = None) -> dict[str, Any]:
    group = {"targets": ["Linear"], "weights": weights, "input_activations": inputs}
    return {
        "quant_method": "compressed-tensors", "format": format, "ignore": FLOATS_STAY,
        "config_groups": {"all": group},
    }  # fmt: skip


def in_blocks(weight: Tensor) -> tuple[Any, dict[str, Any]]:
    coded = gemmloom.quantize(weight, "fp8_e4m3", block=(128, 128))
    return coded, {"weight": coded.data, "weight_scale_inv": coded.scale}


def in_rows(weight: Tensor) -> tuple[Any, dict[str, Any]]:
    coded = gemmloom.quantize(weight, "fp8_e4m3", block=(1, None))
    return coded, {"weight": coded.data, "weight_scale": coded.scale}


def in_int4(weight: Tensor) -> tuple[Any, dict[str, Any]]:
    coded = gemmloom.quantize(weight, "int4", block=(1, 128), scale_dtype=weight.dtype)
    packed = {"weight_packed": coded.data.view(torch.int32), "weight_scale": coded.scale}
    return coded, packed | {"weight_shape": torch.tensor(weight.shape)}


FP8 = {"num_bits": 8, "type": "float"}
# Each one's configuration, how a weight is stored, and the error that is allowed.
FORMATS: dict[str, tuple[Any, Callable[[Tensor], tuple[Any, dict[str, Any]]], float]] = {
    "bf16": (None, lambda weight: (weight, {"weight": weight}), 0.01),
    "block_fp8": (
        {"quant_method": "fp8", "activation_scheme": "dynamic", "weight_block_size": [128, 128]},
        in_blocks,
        0.06,
    ),
    "row_fp8": (
        compressed(
            "float-quantized",
            FP8 | {"strategy": "channel"},
            FP8 | {"strategy": "token", "dynamic": True},
        ),
        in_rows,
        0.06,
    ),
    "int4": (
        compressed("pack-quantized", {"num_bits": 4, "strategy": "group", "group_size": 128}),
        in_int4,
        0.01,
    ),
}


def normal(rows: int, columns: int, depth: int = 1) -> Tensor:
    return torch.randn(rows, columns, device=DEVICE, dtype=torch.bfloat16).mul(depth**-0.5)


class Served:
    """One side's model."""

    def __init__(self, name: str, format: str, layers: int, shrink: bool) -> None:
        quantization, self.store, self.limit = FORMATS[format]
        tiny = {"hidden_size": 128, "intermediate_size": 128, "moe_intermediate_size": 128}
        changes = tiny | {"head_dim": 128} if shrink else {}
        self.config = config_of(name, layers, 64 if shrink else 1, dtype="bfloat16", **changes)
        self.config.architectures = [type(self.config).__name__.replace("Config", "ForCausalLM")]
        if quantization is not None:
            self.config.quantization_config = quantization
        self.has_experts, self.shrink = name == models.ROUTED, shrink
        self.values: dict[str, Any] = {}
        self.folder = tempfile.TemporaryDirectory()
        self.config.save_pretrained(self.folder.name)
        methods = {
            "download_model": lambda *_: None,
            "load_weights": lambda _, model, __: model.load_weights(self._checkpoint()),
        }
        model_loader.register_model_loader("seeded")(
            type("Seeded", (model_loader.BaseModelLoader,), methods)
        )
        self.arguments = {
            "model": self.folder.name, "load_format": "seeded", "skip_tokenizer_init": True,
            "max_model_len": PROMPT + ANSWER, "max_num_seqs": max(BATCHES),
            "max_num_batched_tokens": max(BATCHES) * PROMPT, "enable_prefix_caching": False,
            "kv_cache_memory_bytes": 1 << 30, "gpu_memory_utilization": 0.05,
            # vLLM's compiler needs a later PyTorch than the other benchmarks have.
            "compilation_config": {"mode": 0, "cudagraph_mode": "FULL_DECODE_ONLY"},
        }  # fmt: skip

    def _shapes(self) -> dict[str, tuple[int, int]]:
        config, hidden = self.config, self.config.hidden_size
        heads = {"q": config.num_attention_heads, **dict.fromkeys("kv", config.num_key_value_heads)}
        shapes = {f"self_attn.{x}_proj": (heads[x] * config.head_dim, hidden) for x in heads}
        shapes["self_attn.o_proj"] = hidden, heads["q"] * config.head_dim
        width = config.moe_intermediate_size if self.has_experts else config.intermediate_size
        experts = [f"mlp.experts.{i}" for i in range(getattr(config, "num_experts", 0))]
        for mlp in experts or ["mlp"]:
            shapes |= dict.fromkeys((f"{mlp}.gate_proj", f"{mlp}.up_proj"), (width, hidden))
            shapes[f"{mlp}.down_proj"] = hidden, width
        return shapes

    def _checkpoint(self) -> Iterator[tuple[str, Tensor]]:
        torch.manual_seed(0)
        hidden = self.config.hidden_size
        parts: dict[str, Tensor] = {}
        for name, (n, k) in self._shapes().items():
            self.values[name], stored = self.store(normal(n, k, k))
            parts |= {f"{name}.{part}": tensor for part, tensor in stored.items()}
        if self.has_experts:
            parts["mlp.gate.weight"] = normal(self.config.num_experts, hidden, hidden)
        for layer in range(self.config.num_hidden_layers):
            yield from ((f"model.layers.{layer}.{name}", x) for name, x in parts.items())
        yield "model.embed_tokens.weight", normal(self.config.vocab_size, hidden)
        yield "lm_head.weight", normal(self.config.vocab_size, hidden, hidden)

    def _product(self, x: Tensor, *names: str) -> Tensor:
        weights = [self.values[f"{name}_proj"] for name in names]
        floats = [
            w.float() if isinstance(w, Tensor) else w.dequantize(torch.float32) for w in weights
        ]
        return x.float() @ torch.cat(floats).T

    def _mixture(self, x: Tensor, shares: Tensor, ids: Tensor) -> Tensor:
        y = torch.zeros_like(x, dtype=torch.float32)
        for expert in torch.unique(ids).tolist():
            token, choice = torch.where(ids == expert)
            gate, up = (
                self._product(x[token], f"mlp.experts.{expert}.{n}") for n in ("gate", "up")
            )
            rows = self._product(torch.nn.functional.silu(gate) * up, f"mlp.experts.{expert}.down")
            y.index_add_(0, token, rows * shares[token, choice, None])
        return y

    def _calls(self, layer: Any, tokens: int) -> list[tuple[Callable[[], Any], Callable[[], Any]]]:
        """Each of a decoder layer's that is timed, with its reference."""
        if self.has_experts:
            x, experts = normal(tokens, self.config.hidden_size), layer.mlp.experts.routed_experts
            logits = normal(tokens, self.config.num_experts).float()
            best, ids = logits.topk(self.config.num_experts_per_tok)
            routing = best.softmax(-1), ids.int()
            call = partial(experts.forward_modular, x, *routing)
            return [(call, partial(self._mixture, x, *routing))]
        linears = {
            layer.self_attn.qkv_proj: [f"self_attn.{x}" for x in "qkv"],
            layer.self_attn.o_proj: ["self_attn.o"],
            layer.mlp.gate_up_proj: ["mlp.gate", "mlp.up"],
            layer.mlp.down_proj: ["mlp.down"],
        }
        inputs = {each: normal(tokens, each.input_size) for each in linears}
        return [
            (partial(lambda f, x: f(x)[0], each, x), partial(self._product, x, *linears[each]))
            for each, x in inputs.items()
        ]

    def _verified(self, layers: Any, tokens: int) -> Turn:
        pairs = [pair for layer in layers for pair in self._calls(layer, tokens)]

        def call_all() -> list[Tensor]:
            return [call() for call, _ in pairs]

        results, replay = call_all(), call_all
        if DEVICE == "cuda":
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                results = call_all()
            replay = lambda inputs=pairs: graph.replay()  # type: ignore[assignment, misc] # noqa: E731
            replay()
        for index in range(-len(pairs) // len(layers), 0):
            call, reference = pairs[index]
            side = pairing.Side(call, (), 0, self.limit)
            pairing.verify(f"a layer at {tokens} tokens", side, results[index], reference())
        return Turn(replay, 1 if self.shrink else 8 if tokens > 128 else 24)

    def layers(self) -> dict[str, Turn]:
        config = EngineArgs(**self.arguments).create_engine_config()
        with set_current_vllm_config(config):
            meeting = f"file://{self.folder.name}/ranks"
            distributed.init_distributed_environment(1, 0, meeting, 0, "gloo")
            distributed.initialize_model_parallel()
            init_workspace_manager(torch.device(DEVICE))
            layers = model_loader.get_model(vllm_config=config).model.layers
            # The most first, since a stock workspace that grows would leave earlier graphs stale.
            counts = TOKENS[1::-1] if self.shrink else TOKENS[::-1]
            return {f"M = {count}": self._verified(layers, count) for count in counts}

    def engine(self) -> dict[str, Turn]:
        llm = LLM(**self.arguments)
        self.values.clear()
        answer = SamplingParams(temperature=0, max_tokens=ANSWER, ignore_eos=True, detokenize=False)

        def turn(batch: int) -> Turn:
            prompts = torch.randint(self.config.vocab_size, (batch, PROMPT)).tolist()
            requests = [{"prompt_token_ids": prompt} for prompt in prompts]
            return Turn(partial(llm.generate, requests, answer, use_tqdm=False), 1)

        return {f"{batch} x {ANSWER} new tokens": turn(batch) for batch in BATCHES}


def start(flags: Any, job: models.Job, side: str) -> Any:
    os.environ["GEMMLOOM_VLLM"] = str(int(side == "plug-in"))
    torch.set_grad_enabled(False)
    kind, format = job[1].split(":")
    return getattr(Served(job[0], format, flags.layers, flags.shrink), kind)()


def main() -> None:
    names = [f"{kind}:{format}" for kind in ("layers", "engine") for format in FORMATS]
    every = [(model, name) for name in names for model in (models.DENSE, models.ROUTED)]
    flags, jobs = models.parse(argparse.ArgumentParser(description=__doc__), every)
    flags.start = partial(start, flags)
    for first in range(0, len(jobs), flags.together):
        models.steady(flags, {job: ["plug-in"] for job in jobs[first : first + flags.together]})


if __name__ == "__main__":
    main()
