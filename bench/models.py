#!/usr/bin/env python3
"""Whole models with random weights, beside stock PyTorch in the same mode. Needs a GPU.

Each figure comes from a process of its own. A cold one starts with an empty kernel cache.
"""

import argparse
import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import transformers

import gemmloom.torch

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
ATTENTION = {"num_attention_heads": 32, "head_dim": 128}
MODELS: dict[str, tuple[str, int, dict[str, int]]] = {
    "Qwen3-8B": (
        "qwen3", 36,
        {"hidden_size": 4096, "intermediate_size": 12288, "num_key_value_heads": 8, **ATTENTION},
    ),
    "Qwen3-30B-A3B": (
        "qwen3_moe", 48,
        {
            "hidden_size": 2048, "moe_intermediate_size": 768, "num_key_value_heads": 4,
            "num_experts": 128, "num_experts_per_tok": 8, **ATTENTION,
        },
    ),
}  # fmt: skip
VOCABULARY = 151936
SIDES: dict[str, Callable[[Any], object]] = {
    "stock": lambda _: None,
    "enable": lambda _: gemmloom.torch.enable(),
    "swap": partial(gemmloom.torch.swap_linears, quiet=True),
    "fp8": partial(gemmloom.torch.swap_linears, quiet=True, quantize="fp8_e4m3"),
    "int4": partial(gemmloom.torch.swap_linears, quiet=True, quantize="int4"),
}
Figures = dict[str, float]


def now() -> float:
    if DEVICE == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


def milliseconds(call: Callable[[], object]) -> float:
    start = now()
    call()
    return (now() - start) * 1e3


class Run:
    """One side's jobs. With `shrink`, sizes and counts suit the emulator."""

    def __init__(self, flags: argparse.Namespace) -> None:
        kind, depth, sizes = MODELS[flags.model]
        self.shrink = 64 if flags.shrink else 1
        if flags.shrink:
            sizes = {x: 64 if "size" in x else 16 if x == "head_dim" else 4 for x in sizes}
        words = VOCABULARY * flags.layers // depth // self.shrink // 128 * 128 or 128
        config = transformers.AutoConfig.for_model(
            kind, num_hidden_layers=flags.layers, vocab_size=words, **sizes
        )
        torch.manual_seed(0)
        with torch.device(DEVICE):
            models: Any = transformers.AutoModelForCausalLM
            self.model = models.from_config(config, dtype=torch.bfloat16).eval()
        self.change = partial(SIDES[flags.side], self.model)

    def tokens(self, count: int) -> torch.Tensor:
        return torch.randint(128, (1, max(count // self.shrink, 2)), device=DEVICE)

    def lengths(self, count: int) -> list[torch.Tensor]:
        sizes = random.Random(1).sample(range(2, 2048), max(count // self.shrink, 2))
        return [self.tokens(size) for size in sizes]

    def steady(self, call: Callable[[], object], repeats: int) -> float:
        times = [milliseconds(call) for _ in range(3 + max(repeats // self.shrink, 1))]
        return statistics.median(times[3:])

    def train(self, tokens: torch.Tensor) -> None:
        self.model.zero_grad()
        self.model(tokens, labels=tokens, use_cache=False).loss.backward()

    @torch.no_grad()
    def start(self) -> Figures:
        prompt = partial(self.model, logits_to_keep=1)
        first = milliseconds(lambda: (self.change(), prompt(self.tokens(16))))
        prompts = [partial(prompt, tokens) for tokens in self.lengths(40)]
        waits = [milliseconds(each) - milliseconds(each) for each in prompts]
        return {"swap and first token": first, "longest wait at a new length": max(waits)}

    def steps(self) -> Figures:
        batches = self.lengths(60)
        total = milliseconds(self.change) + sum(
            milliseconds(partial(self.train, x)) for x in batches
        )
        return {"60 steps of varying length": total}

    @torch.no_grad()
    def eager(self) -> Figures:
        self.change()
        token, prompt = self.tokens(2)[:, :1], self.tokens(4096)
        return {
            "a token": self.steady(partial(self.model, token), 50),
            "prefill of 4096": self.steady(partial(self.model, prompt, logits_to_keep=1), 20),
        }

    @torch.no_grad()
    def compiled(self) -> Figures:
        self.change()
        cache = transformers.StaticCache(self.model.config, max_cache_len=256)
        self.model(self.tokens(128), past_key_values=cache, logits_to_keep=1)
        token, prompt = self.tokens(2)[:, :1], self.tokens(4096)
        decode = torch.compile(self.model.forward, mode="reduce-overhead", dynamic=False)
        prefill = torch.compile(self.model.forward, dynamic=False)
        return {
            "a token in a graph": self.steady(partial(decode, token, past_key_values=cache), 100),
            "prefill of 4096": self.steady(
                partial(prefill, prompt, logits_to_keep=1, use_cache=False), 20
            ),
        }

    def training(self) -> Figures:
        self.change()
        whole = self.steady(partial(self.train, self.tokens(4096)), 10)
        self.model.requires_grad_(False).get_input_embeddings().requires_grad_(True)
        frozen = self.steady(partial(self.train, self.tokens(512)), 20)
        return {"a step of 4096": whole, "a step of 512, frozen": frozen}

    def vit(self) -> Figures:
        sizes = {"num_hidden_layers": 1, "image_size": 16} if self.shrink > 1 else {}
        self.model.vit = vit = transformers.ViTModel(transformers.ViTConfig(**sizes)).to(DEVICE)
        self.change()
        side = vit.config.image_size
        images = torch.randn(128 // self.shrink, 3, side, side, device=DEVICE)

        def step() -> None:
            with torch.autocast(DEVICE, torch.bfloat16):
                loss = vit(images).pooler_output.sum()
            loss.backward()

        trained = self.steady(step, 10)
        torch.backends.cuda.matmul.allow_tf32 = True
        with torch.no_grad():
            return {"under autocast": trained, "tf32": self.steady(partial(vit, images), 10)}


# Each job's sides, and whether it is also timed from cold.
JOBS = {
    "start": (["swap", "enable"], True),
    "steps": (["swap", "enable"], True),
    "eager": (["swap", "enable", "fp8", "int4"], False),
    "compiled": (["swap", "enable", "fp8", "int4"], False),
    "training": (["swap", "enable"], False),
    "vit": (["swap", "enable"], False),
}


def in_child(job: str, side: str, cache: str | None = None) -> Figures:
    environment = os.environ | ({"GEMMLOOM_CACHE_DIR": cache} if cache else {})
    command = [sys.executable, *sys.argv, "--job", job, "--side", side]
    output = subprocess.check_output(command, env=environment, text=True)
    figures: Figures = json.loads(output.splitlines()[-1])
    return figures


def parser() -> argparse.ArgumentParser:
    flags = argparse.ArgumentParser(description=__doc__)
    flags.add_argument("--model", choices=MODELS, default="Qwen3-8B")
    flags.add_argument("--layers", type=int, default=12, help="the vocabulary is cut in proportion")
    flags.add_argument("--job", action="append", choices=JOBS, help="by default, all")
    flags.add_argument("--side", choices=SIDES, help="run the last job here, and print JSON")
    flags.add_argument("--shrink", action="store_true", help="only try the jobs out, at tiny sizes")
    return flags


def main() -> None:
    flags = parser().parse_args()
    if flags.side:
        print(json.dumps(getattr(Run(flags), flags.job[-1])()))
        return
    if DEVICE == "cpu" and not flags.shrink:
        parser().error("PyTorch finds no GPU")
    device = torch.cuda.get_device_name() if DEVICE == "cuda" else "the CPU"
    print(f"{flags.model}, {flags.layers} layers, on {device} with PyTorch {torch.__version__}\n")
    print("| Job | Side | Stock, ms | Ours, ms | Speed-up |\n|---|---|---|---|---|")
    for job in flags.job or JOBS:
        stock, (sides, from_cold) = in_child(job, "stock"), JOBS[job]
        for side in sides:
            with tempfile.TemporaryDirectory() as cache:
                for state in [", cold", ", warm"] if from_cold else [""]:
                    for name, ours in in_child(job, side, cache if from_cold else None).items():
                        times = f"{stock[name]:.2f} | {ours:.2f} | {stock[name] / ours:.3f}"
                        print(f"| {job}: {name} | {side}{state} | {times} |", flush=True)


if __name__ == "__main__":
    main()
