"""Swaps the linear layers of a Llama-style model, and compares its logits before and after.

python llama.py                                        a tiny model with random weights
python llama.py HuggingFaceTB/SmolLM2-135M-Instruct    a model from the hub, or from a folder
"""

import sys
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer, LlamaConfig

import gemmloom.torch


def load(name: str | None) -> tuple[Any, torch.Tensor]:
    """A model in bfloat16, and a few tokens for it."""
    models: Any = AutoModelForCausalLM
    if name is not None:
        tokenizer: Any = AutoTokenizer.from_pretrained(name)
        tokens = tokenizer("The capital of France is", return_tensors="pt").input_ids
        return models.from_pretrained(name, dtype=torch.bfloat16), tokens
    torch.manual_seed(0)
    sizes: dict[str, Any] = {
        "vocab_size": 128,
        "hidden_size": 64,
        "intermediate_size": 128,
        "num_hidden_layers": 2,
        "num_attention_heads": 4,
    }
    return models.from_config(LlamaConfig(**sizes), dtype=torch.bfloat16), torch.randint(
        128, (1, 5)
    )


def main() -> None:
    device = "cuda" if torch.cuda.is_available() else "cpu"  # GEMMLOOM_EMULATE=1 tries it on a CPU
    model, tokens = load(sys.argv[1] if len(sys.argv) > 1 else None)
    model, tokens = model.to(device).eval(), tokens.to(device)

    with torch.inference_mode():
        before = model(tokens).logits.float()
        gemmloom.torch.swap_linears(model)
        after = model(tokens).logits.float()

    swapped = sum(isinstance(layer, gemmloom.torch.Linear) for layer in model.modules())
    print(f"layers swapped: {swapped}")
    print(f"relative difference of the logits: {(after - before).norm() / before.norm():.4f}")


if __name__ == "__main__":
    main()
