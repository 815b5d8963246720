#!/usr/bin/env python3
"""A decode step of a random Llama-3-8B under a CUDA graph, with and without swapped layers."""

import statistics

import torch
from transformers import AutoModelForCausalLM, LlamaConfig, StaticCache

import gemmloom.torch

LLAMA_3_8B = {
    "hidden_size": 4096,
    "intermediate_size": 14336,
    "num_hidden_layers": 32,
    "num_attention_heads": 32,
    "num_key_value_heads": 8,
    "vocab_size": 128256,
}
BATCHES = [1, 32]
PROMPT, CACHE = 128, 256
ROUNDS, REPLAYS = 9, 10


class Step:
    """One captured step that follows a prompt. Each replay decodes the same position."""

    def __init__(self, model: torch.nn.Module, batch: int) -> None:
        draw = torch.Generator("cuda").manual_seed(batch)
        self.tokens = torch.randint(1000, (batch, PROMPT + 1), device="cuda", generator=draw)
        self.cache = StaticCache(model.config, max_cache_len=CACHE)
        model(self.tokens[:, :PROMPT], past_key_values=self.cache, logits_to_keep=1)

        def decode() -> torch.Tensor:
            for layer in self.cache.layers:
                layer.cumulative_length.fill_(PROMPT)
            logits: torch.Tensor = model(self.tokens[:, PROMPT:], past_key_values=self.cache).logits
            return logits

        decode()
        self.graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self.graph):
            self.logits = decode()

    def milliseconds(self) -> float:
        start, stop = (torch.Event("cuda", enable_timing=True) for _ in range(2))
        start.record()
        for _ in range(REPLAYS):
            self.graph.replay()
        stop.record()
        stop.synchronize()
        return start.elapsed_time(stop) / REPLAYS


def main() -> None:
    torch.manual_seed(0)
    torch.set_grad_enabled(False)
    with torch.device("cuda"):
        model = AutoModelForCausalLM.from_config(LlamaConfig(**LLAMA_3_8B), dtype=torch.bfloat16)
    model.eval()
    own = [Step(model, batch) for batch in BATCHES]
    gemmloom.torch.swap_linears(model, fuse=False)  # those graphs hold the weights' addresses
    swapped = [Step(model, batch) for batch in BATCHES]

    print(torch.cuda.get_device_name(), "with PyTorch", torch.__version__)
    print("| Batch | PyTorch's layers, ms | Swapped, ms | Speed-up | Logits' relative difference |")
    print("|---|---|---|---|---|")
    for batch, theirs, ours in zip(BATCHES, own, swapped, strict=True):
        rounds = [(theirs.milliseconds(), ours.milliseconds()) for _ in range(ROUNDS)]
        before, after = (statistics.median(times) for times in zip(*rounds, strict=True))
        expected = theirs.logits.float()
        error = ((ours.logits - expected).square().sum() / expected.square().sum()).sqrt()
        print(f"| {batch} | {before:.2f} | {after:.2f} | {before / after:.3f} | {error:.3f} |")


if __name__ == "__main__":
    main()
