"""Small models from transformers."""

import torch
import transformers

SIZES = {
    "vocab_size": 96,
    "hidden_size": 64,
    "intermediate_size": 128,
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "head_dim": 16,
    "initializer_range": 0.1,
    "bos_token_id": 0,
    "eos_token_id": 1,
}
# A token ranks all the experts, since rounding would decide a near tie for the last place.
ROUTED = {"num_experts_per_tok": 4, "moe_intermediate_size": 64}
KINDS = {
    "llama": {},
    "qwen2": {},
    "qwen3": {},
    "gemma": {"pad_token_id": 2},
    "gpt2": {},
    "mixtral": {"num_local_experts": 4, **ROUTED},
    "qwen3_moe": {"num_experts": 4, **ROUTED},
    "gpt_oss": {"num_local_experts": 4, **ROUTED},
    "deepseek_v3": {
        "n_routed_experts": 4, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 0,
        "q_lora_rank": 32, "kv_lora_rank": 32, "qk_rope_head_dim": 16, "qk_nope_head_dim": 16,
        "v_head_dim": 16, "num_key_value_heads": 4, **ROUTED,
    },
}  # fmt: skip
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
TOKENS = torch.tensor([[3, 14, 15, 92, 65], [35, 89, 79, 32, 38]], device=DEVICE)


def small(kind, **sizes):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(kind, **SIZES | KINDS[kind] | sizes)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):
            torch.nn.init.normal_(parameter, std=0.1)
    return model.to(DEVICE).eval()


def logits(model, tokens=TOKENS):
    with torch.no_grad():
        return model(tokens).logits.float()


def assert_near(found, wanted, share=0.02):
    assert found.shape == wanted.shape
    assert (found.float() - wanted.float()).norm() <= share * wanted.float().norm()
