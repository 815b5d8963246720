"""transformers' expert layers, which keep all experts in two parameters."""

from typing import Any

import torch
from torch import Tensor, nn

from gemmloom._ops.grouped import moe
from gemmloom.torch._autograd import is_transformed
from gemmloom.torch._coded import Coded, decoded
from gemmloom.torch._dispatch import PLAIN_TYPES
from gemmloom.torch._policy import is_tuned, needs_gradient, takes, trains_faster
from gemmloom.torch._swapped import Rehearsal, Swapped

WEIGHTS = ("gate_up_proj", "down_proj")


def is_experts(module: nn.Module) -> bool:
    return all(hasattr(module, name) for name in ("has_gate", "has_bias", "is_transposed"))


class Experts(Swapped):
    _gemmloom_gate: tuple[Any, Any]  # and the activation
    _gemmloom_transposed: bool

    def forward(self, *arguments: Any, **named: Any) -> Any:
        weights: list[Any] = [self.gate_up_proj, self.down_proj]
        if named or len(arguments) != 3 or any(type(x) not in PLAIN_TYPES for x in weights):
            return super().forward(*arguments, **named)
        x, ids, shares = arguments
        others = weights[1], shares, *self._biases()
        tensors = x, weights[0], *others
        trains = trains_faster(x, ids.numel(), *tensors[1:]) and not is_transformed(*tensors)
        if x.dim() != 2 or not (trains or takes(self._gemmloom_options, *tensors)):
            return super().forward(*arguments)
        if self._gemmloom_transposed:
            weights = [weight.mT for weight in weights]
        if weights[0].stride(-1) != 1 and not self._gemmloom_options:  # see _arrange
            return super().forward(*arguments)
        return self._run(x, ids, shares, weights)

    def _biases(self) -> list[Any]:
        return [getattr(self, f"{name}_bias") if self.has_bias else None for name in WEIGHTS]

    def _run(
        self,
        x: Tensor,
        ids: Tensor,
        shares: Tensor,
        weights: list[Any],
        input_format: str | None = None,
    ) -> Tensor:
        options = {"input_format": input_format} | self._gemmloom_options
        first, second = self._biases()
        if first is not None and options["input_format"] is not None:
            first = first.bfloat16()
        result: Tensor = moe(
            x, weights[0], weights[1], ids, shares,
            gate=self._gemmloom_gate[0], activation=self._gemmloom_gate[1],
            gate_up_bias=first, down_bias=second, **options,
        )  # fmt: skip
        return result

    def _arrange(self) -> None:
        """A gate needs K to be contiguous, or each call would copy the weight."""
        weight: Any = self.gate_up_proj
        if self._gemmloom_transposed and type(weight) in PLAIN_TYPES and is_tuned(weight.device):
            with torch.inference_mode(weight.is_inference()):
                weight.data = weight.data.mT.contiguous().mT

    def _restore(self) -> None:
        weight: Any = self.gate_up_proj
        with torch.inference_mode(weight.is_inference()):
            weight.data = weight.data.contiguous()

    def _zeros(self) -> Tensor:
        weight: Any = self.gate_up_proj
        zeros: Tensor = weight.new_zeros(2, weight.shape[1 if self._gemmloom_transposed else 2])
        return zeros

    def _rehearsals(self) -> list[Rehearsal]:
        def call() -> None:
            x = self._zeros()
            choices = getattr(getattr(self, "config", None), "num_experts_per_tok", 1)
            for dtype in (x.dtype, torch.float32):  # routers give either
                shares = x.new_zeros(2, choices, dtype=dtype)
                type(self).forward(self, x, shares.long(), shares)

        return [(call, [self])]


class CodedExperts(Coded, Experts):
    gate_up_proj, down_proj = map(decoded, WEIGHTS)

    def forward(self, *arguments: Any, **named: Any) -> Any:
        if named or len(arguments) != 3 or arguments[0].dim() != 2:
            return super(Experts, self).forward(*arguments, **named)
        x, ids, shares = arguments
        weights = [self._quantized(name) for name in WEIGHTS]
        trains = needs_gradient(x, shares, *self._biases())
        return self._run(x, ids, shares, weights, None if trains else self._gemmloom_input_format)

    def _arrange(self) -> None:
        pass

    def _zeros(self) -> Tensor:
        return self._gemmloom_floats.new_zeros(2, self._quantized(WEIGHTS[0]).shape[2])
