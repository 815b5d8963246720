"""What bench/models.py times: models of real widths with random weights, and their jobs."""

import random
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import torch
import transformers

import gemmloom.torch

ATTENTION = {"num_attention_heads": 32, "head_dim": 128}
# Each one's kind, depth, vocabulary and sizes.
MODELS: dict[str, tuple[str, int, int, dict[str, int]]] = {
    "Qwen3-8B": (
        "qwen3", 36, 151936,
        {"hidden_size": 4096, "intermediate_size": 12288, "num_key_value_heads": 8, **ATTENTION},
    ),
    "Qwen3-30B-A3B": (
        "qwen3_moe", 48, 151936,
        {
            "hidden_size": 2048, "moe_intermediate_size": 768, "num_key_value_heads": 4,
            "num_experts": 128, "num_experts_per_tok": 8, **ATTENTION,
        },
    ),
    "gpt-oss-20b": (
        "gpt_oss", 24, 201088,
        {
            "hidden_size": 2880, "intermediate_size": 2880, "num_key_value_heads": 8,
            "num_local_experts": 32, "num_attention_heads": 64, "head_dim": 64,
        },
    ),
    "Mixtral-8x7B": (
        "mixtral", 32, 32000,
        {
            "hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8,
            "num_local_experts": 8, "num_experts_per_tok": 2, **ATTENTION,
        },
    ),
    "small": (
        "qwen3_moe", 1, 256,
        {
            "hidden_size": 256, "moe_intermediate_size": 256, "num_key_value_heads": 4,
            "num_experts": 8, "num_experts_per_tok": 2, "num_attention_heads": 4, "head_dim": 64,
        },
    ),
}  # fmt: skip


def config_of(name: str, layers: int, shrink: int, **changes: Any) -> Any:
    kind, depth, words, sizes = MODELS[name]
    if shrink > 1:
        sizes = {x: 64 if "size" in x else 16 if x == "head_dim" else 4 for x in sizes}
    words = words * layers // depth // shrink // 128 * 128 or 128
    return transformers.AutoConfig.for_model(
        kind, num_hidden_layers=layers, vocab_size=words, pad_token_id=0, **sizes | changes
    )


def by_torchao(model: Any) -> None:
    from torchao import float8

    float8.convert_to_float8_training(
        model,
        config=float8.Float8LinearConfig.from_recipe_name("rowwise"),
        module_filter_fn=lambda _, name: name != "lm_head",
    )


SIDES: dict[str, Callable[[Any], object]] = {
    "stock": lambda _: None,
    "enable": lambda _: gemmloom.torch.enable(),
    "swap": partial(gemmloom.torch.swap_linears, quiet=True),
    "fp8": partial(gemmloom.torch.swap_linears, quiet=True, quantize="fp8_e4m3"),
    "int4": partial(gemmloom.torch.swap_linears, quiet=True, quantize="int4"),
    # With an option, a gradient does not send a layer back to PyTorch.
    "always": partial(gemmloom.torch.swap_linears, quiet=True, precision="exact"),
    "fp8_training": partial(gemmloom.torch.swap_linears, quiet=True, input_format="fp8_e4m3"),
    "torchao": by_torchao,
}
Figures = dict[str, float]


class Turn(NamedTuple):
    """Calls that are timed together."""

    call: Callable[[], object]
    repeats: int
    rewind: Callable[[], object] = lambda: None


def milliseconds(call: Callable[[], object], count: int = 1) -> float:
    def now() -> float:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return time.perf_counter()

    start = now()
    for _ in range(count):
        call()
    return (now() - start) * 1e3 / count


def _with_no_mask(model: Any) -> Any:
    """Otherwise, compiled, transformers makes one, and attention is 3 times slower."""
    transformers.AttentionInterface.register("causal", transformers.AttentionInterface()["sdpa"])
    model.set_attn_implementation("causal")
    return model


def _both_ways(module: Any, step: Callable[[Any], None], repeats: int) -> dict[str, Turn]:
    ways = {"eager": module, "compiled": torch.compile(module, dynamic=False)}
    return {f"8192 tokens, {way}": Turn(partial(step, x), repeats) for way, x in ways.items()}


class Jobs:
    """One side's. Those that run once give figures, and the others turns.

    With `shrink`, sizes and counts suit the emulator.
    """

    def __init__(self, name: str, side: str, layers: int, shrink: bool = False) -> None:
        self.name, self.change, self.layers = name, SIDES[side], layers
        self.shrink = 64 if shrink else 1
        self.device = "cuda" if torch.cuda.is_available() else "cpu"
        torch.manual_seed(0)

    def _model(self, layers: int | None = None) -> Any:
        config = config_of(self.name, layers or self.layers, self.shrink)
        with torch.device(self.device):
            models: Any = transformers.AutoModelForCausalLM
            return models.from_config(config, dtype=torch.bfloat16).eval()

    def _changed(self, model: Any) -> Any:
        self.change(model)
        return model

    def _tokens(self, model: Any, count: int) -> torch.Tensor:
        shape = 1, max(count // self.shrink, min(count, 2))
        return torch.randint(model.config.vocab_size, shape, device=self.device)

    def _lengths(self, model: Any, count: int) -> list[torch.Tensor]:
        sizes = random.Random(1).sample(range(2, 2048), max(count // self.shrink, 2))
        return [self._tokens(model, size) for size in sizes]

    def _step(self, model: Any, forward: Any, tokens: torch.Tensor) -> None:
        model.zero_grad()
        forward(tokens, labels=tokens, use_cache=False).loss.backward()

    def start(self) -> Figures:
        torch.set_grad_enabled(False)
        torch.backends.cuda.enable_cudnn_sdp(False)  # its own 50 ms at each length would hide ours
        model = self._model()
        prompt, tokens = partial(model, logits_to_keep=1), self._tokens(model, 16)
        first = milliseconds(lambda: (self.change(model), prompt(tokens)))
        prompts = [partial(prompt, tokens) for tokens in self._lengths(model, 40)]
        times = [(milliseconds(each), milliseconds(each)) for each in prompts]
        return {
            "the change and a first token": first,
            "40 new lengths": sum(new for new, _ in times),
            "the longest wait among them": max(new - again for new, again in times),
        }

    def steps(self) -> Figures:
        torch.backends.cuda.enable_cudnn_sdp(False)
        model = self._model()
        steps = [partial(self._step, model, model, x) for x in self._lengths(model, 60)]
        change, times = milliseconds(partial(self.change, model)), sum(map(milliseconds, steps))
        return {"60 of varying length": times, "those and the change": change + times}

    def _decoding(self, prepare: Callable[[Any, Callable[[Any], Any]], Any]) -> dict[str, Turn]:
        torch.set_grad_enabled(False)
        model = self._changed(self._model())
        cache = transformers.StaticCache(model.config, max_cache_len=256)
        token, prompt = self._tokens(model, 1), self._tokens(model, 128)

        def rewind() -> None:
            cache.reset()
            model.set_experts_implementation(of_prompts)
            model(prompt, past_key_values=cache, logits_to_keep=1)
            model.set_experts_implementation(of_tokens)

        of_prompts = of_tokens = model.config._experts_implementation
        if hasattr(model.config, "num_experts"):
            of_tokens = "batched_mm"  # as `generate` has it
        rewind()
        call = prepare(model, lambda forward: forward(token, past_key_values=cache))
        return {"a token": Turn(call, 64 // self.shrink, rewind)}

    def decode(self) -> dict[str, Turn]:
        return self._decoding(
            lambda model, step: partial(
                step, torch.compile(model.forward, mode="reduce-overhead", dynamic=False)
            )
        )

    def eager_decode(self) -> dict[str, Turn]:
        return self._decoding(lambda model, step: partial(step, model))

    def captured_decode(self) -> dict[str, Turn]:
        def capture(model: Any, step: Callable[[Any], Any]) -> Any:
            step(model)
            graph = torch.cuda.CUDAGraph()
            with torch.cuda.graph(graph):
                step(model)
            return lambda inputs=step: graph.replay()  # which must outlive the graph

        return self._decoding(capture)

    def _prefill(self, wrap: Callable[[Any], Any]) -> dict[str, Turn]:
        torch.set_grad_enabled(False)
        model = _with_no_mask(self._changed(self._model()))
        call = partial(wrap(model), self._tokens(model, 4096), logits_to_keep=1, use_cache=False)
        return {"4096 tokens": Turn(call, 8)}

    def prefill(self) -> dict[str, Turn]:
        return self._prefill(partial(torch.compile, dynamic=False))

    def eager_prefill(self) -> dict[str, Turn]:
        return self._prefill(lambda model: model)

    def experts(self) -> dict[str, Turn]:
        torch.set_grad_enabled(False)
        model = self._changed(self._model(1))

        def turn(count: int) -> Turn:
            x = model.get_input_embeddings()(self._tokens(model, count))
            return Turn(partial(model.model.layers[0].mlp, x), 50)

        return {"a token": turn(1), "2048 tokens": turn(2048)}

    def _training(self, model: Any, forward: Any, count: int) -> dict[str, Turn]:
        step = partial(self._step, model, forward, self._tokens(model, count))
        return {f"{count} tokens": Turn(step, 2)}

    def training(self) -> dict[str, Turn]:
        model = self._changed(self._model(max(self.layers // 3, 1)))
        return self._training(model, torch.compile(model, dynamic=False), 4096)

    def eager_training(self) -> dict[str, Turn]:
        model = self._changed(self._model(max(self.layers // 3, 1)))
        return self._training(model, model, 4096)

    def long_training(self) -> dict[str, Turn]:
        model = _with_no_mask(self._changed(self._model(max(self.layers // 3, 1))))
        tokens = self._tokens(model, 8192)
        return _both_ways(model, lambda forward: self._step(model, forward, tokens), 3)

    def _expert_step(self) -> tuple[Any, Callable[[Any], None]]:
        model = self._changed(self._model(1))
        block = model.model.layers[0].mlp
        x = torch.randn_like(model.get_input_embeddings()(self._tokens(model, 8192)))

        def step(forward: Any) -> None:
            block.zero_grad()
            forward(x.detach().requires_grad_()).backward(x)

        return block, step

    def expert_training(self) -> dict[str, Turn]:
        return _both_ways(*self._expert_step(), 8)

    def expert_memory(self) -> Figures:
        block, step = self._expert_step()
        weights, kept = {x.untyped_storage().data_ptr() for x in block.parameters()}, {}

        def keep(x: torch.Tensor) -> torch.Tensor:
            kept[x.untyped_storage().data_ptr()] = x.untyped_storage().nbytes()
            return x

        def forward(x: torch.Tensor) -> Any:
            with torch.autograd.graph.saved_tensors_hooks(keep, lambda x: x):
                return block(x)

        step(forward)
        return {"MB kept for backward": sum(kept[x] for x in kept.keys() - weights) / 1e6}

    def learning(self) -> Figures:
        """Predicts the bytes of the manual, with float32 weights."""
        pages = sorted((Path(__file__).parents[1] / "docs").glob("*.md"))
        text = torch.tensor(list(b"".join(x.read_bytes() for x in pages)), device=self.device)
        model = self._changed(self._model(2).float().train())
        steps, rows, losses = max(300 // self.shrink, 2), max(32 // self.shrink, 1), []
        optimizer = torch.optim.AdamW(model.parameters())
        # With no warm-up or clipping, mere rounding moves the last loss by over 1%.
        schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 1e-3, steps, cycle_momentum=False)
        windows = (text % model.config.vocab_size).unfold(0, 128, 1)
        for _ in range(steps):
            tokens = windows[torch.randint(len(windows), (rows,))]
            with torch.autocast(self.device, torch.bfloat16):
                loss = model(tokens, labels=tokens, use_cache=False).loss
            optimizer.zero_grad()
            loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
            optimizer.step()
            schedule.step()
            losses.append(loss.item())
        return {"the last 20 losses' mean": statistics.fmean(losses[-20:])}

    def lora(self) -> dict[str, Turn]:
        import peft

        config = peft.LoraConfig(r=16, target_modules="all-linear")
        model = peft.get_peft_model(self._changed(self._model()), config)
        return self._training(model, model, 512)

    def vit(self) -> dict[str, Turn]:
        sizes = {"num_hidden_layers": 1, "image_size": 16} if self.shrink > 1 else {}
        with torch.device(self.device):
            vit = self._changed(transformers.ViTModel(transformers.ViTConfig(**sizes)))
            side = vit.config.image_size
            images = torch.randn(128 // self.shrink, 3, side, side)
        torch.backends.cuda.matmul.allow_tf32 = True

        def step() -> None:
            with torch.autocast(self.device, torch.bfloat16):
                loss = vit(images).pooler_output.sum()
            loss.backward()

        infer = torch.no_grad()(partial(vit, images))
        return {"training under autocast": Turn(step, 2), "tf32": Turn(infer, 3)}
