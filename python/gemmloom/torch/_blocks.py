"""Modules whose layers share an input: gated MLPs, and attention.

Wherever the layers cannot be joined, as with a hook or an adapter, the module's own forward runs.
"""

import inspect
import operator
import re
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, fx, nn

from gemmloom.torch import _compat, _joined
from gemmloom.torch._activations import activation_of
from gemmloom.torch._layers import Layer, plus
from gemmloom.torch._mlp_gradient import trained_mlp
from gemmloom.torch._policy import is_trained
from gemmloom.torch._swapped import Rehearsal, Swapped

_QKV = ("q_proj", "k_proj", "v_proj")
# A slice of a joined result has longer rows, which such a view allows.
_PROJECTIONS = re.compile(
    r"hidden_shape = \(\*input_shape, -1, self\.head_dim\)\s+"
    + "".join(
        rf"\w+_states = (self\.\w_norm\()?self\.{name}\(hidden_states\)\.view\(hidden_shape\)\)?"
        r"\.transpose\(1, 2\)\s+"
        for name in _QKV
    )
)
_ENDING = re.compile(
    r"\A((?!return).)*\n {8}attn_output = self\.o_proj\(attn_output\)\s+"
    r"return attn_output, attn_weights\s*\Z",
    re.DOTALL,
)


class Block(Swapped):
    _gemmloom_joined: tuple[str, ...]
    _gemmloom_activation: str | None
    _gemmloom_last: str | None  # the layer whose result is the module's

    def _layers(self) -> list[Any]:
        return [getattr(self, name, None) for name in self._gemmloom_joined]

    def _multiply(self, x: Any) -> Tensor | None:
        if is_trained(x):
            return None
        return _joined.multiply(x, self._layers(), self._gemmloom_activation)

    def _arrange(self) -> None:
        _joined.join(self._layers())

    def _restore(self) -> None:
        _joined.separate([layer for layer in self._layers() if layer is not None])

    def _rehearsals(self) -> list[Rehearsal]:
        layers = self._layers()

        def call() -> None:
            if self._multiply(layers[0]._zeros()) is None:
                for layer in layers:
                    type(layer).forward(layer, layer._zeros())

        return [(call, layers)]


class GatedMlp(Block):
    _gemmloom_last: str
    _gemmloom_function: (
        tuple[str, type[nn.Module]] | None
    )  # the activation's name and class, if a module

    def forward(self, *arguments: Any, **named: Any) -> Any:
        if len(arguments) == 1 and not named:
            if (hidden := self._hidden(arguments[0])) is not None:
                return getattr(self, self._gemmloom_last)(hidden)
            if (trained := self._trained(arguments[0])) is not None:
                return trained
        return super().forward(*arguments, **named)

    def _trained(self, x: Any) -> Tensor | None:
        if not torch.is_grad_enabled() or not self._has_its_activation(_compat.has_any_hooks):
            return None
        layers = [*self._layers(), getattr(self, self._gemmloom_last)]
        return trained_mlp(x, layers, self._gemmloom_activation)

    def _plus(self, residual: Tensor, x: Tensor) -> Any:
        hidden = self._hidden(x)
        if hidden is None:
            return residual + super().forward(x)
        return plus(getattr(self, self._gemmloom_last), hidden, residual)

    def _hidden(self, x: Any) -> Tensor | None:
        return None if is_trained(x) or not self._has_its_activation() else self._multiply(x)

    def _has_its_activation(self, has_hooks: Any = _compat.has_hooks) -> bool:
        if self._gemmloom_function is None:
            return True
        function = getattr(self, self._gemmloom_function[0])
        return type(function) is self._gemmloom_function[1] and not has_hooks(function)


class _WithResults:
    """Stands for an attention module whose projections of `x` are known, and adds any residual."""

    def __init__(self, module: nn.Module, x: Tensor, results: Any, residual: Tensor | None) -> None:
        self.gemmloom_call = module, x, results, residual

    def __getattr__(self, name: str) -> Any:
        module, _, results, residual = self.gemmloom_call
        if name == "o_proj" and residual is not None:
            return partial(plus, module.o_proj, residual=residual)
        if name in _QKV and results is not None:
            return partial(self._project, name)
        return getattr(module, name)

    def _project(self, name: str, given: Tensor) -> Any:
        module, x, results, _ = self.gemmloom_call
        return results[_QKV.index(name)] if given is x else getattr(module, name)(given)


class Attention(Block):
    def forward(self, *arguments: Any, **named: Any) -> Any:
        return self._plus(None, *arguments, **named)

    def _plus(self, residual: Tensor | None, /, *arguments: Any, **named: Any) -> Any:
        x: Any = arguments[0] if arguments else named.get("hidden_states")
        results: Any = self._multiply(x)
        if results is None and residual is None:
            return super().forward(*arguments, **named)
        if results is not None:
            results = results.split([layer._shape()[0] for layer in self._layers()], -1)
        known = _WithResults(self, x, results, residual)
        return self._gemmloom_stock.forward(known, *arguments, **named)


def block_for(module: nn.Module) -> tuple[type[Block], dict[str, Any]] | None:
    """The class that fuses it, and that class's attributes."""
    layers = [name for name, child in module.named_children() if isinstance(child, Layer)]
    if "forward" in vars(module) or isinstance(module, Swapped):
        return None
    if set(_QKV) <= set(layers) and _projects_together(source := source_of(type(module).forward)):
        last = "o_proj" if _ENDING.search(source) and source.count("o_proj") == 1 else None
        return Attention, {"joined": _QKV, "activation": None, "last": last}
    found = _as_gated_mlp(module) if len(layers) == 3 else None
    return None if found is None else (GatedMlp, found)


@cache
def source_of(function: Any) -> str:
    try:
        return inspect.getsource(function)
    except (OSError, TypeError):
        return ""


def _projects_together(source: str) -> bool:
    """Attention cannot be traced, so this knows the lines that transformers' models share."""
    needs_itself = re.search(r"super\(|\bself\.\w+ [-+*]?= ", source)
    return _PROJECTIONS.search(source) is not None and needs_itself is None


class _Shallow(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return True


def _as_gated_mlp(module: nn.Module) -> dict[str, Any] | None:
    """If it is down(activation(gate(x)) * up(x)) and no more, in training too."""
    if len(list(module.children())) > 4 or len(inspect.signature(module.forward).parameters) != 1:
        return None
    was_training, graphs = module.training, []
    try:
        for module.training in (False, True):
            graphs.append(_Shallow().trace(module))
    except Exception:  # a forward that cannot be traced is something else
        return None
    finally:
        module.training = was_training
    nodes = list(graphs[0].nodes)
    if len(nodes) != 7 or str(graphs[0]) != str(graphs[1]):
        return None

    def layer_of(node: Any, argument: Any) -> Any:
        calls = isinstance(node, fx.Node) and node.op == "call_module" and node.args == (argument,)
        return getattr(module, node.target, None) if calls else None

    x, *_, product, down, output = nodes
    if output.args != (down,) or layer_of(down, product) is None:
        return None
    if product.target not in (operator.mul, torch.mul) or len(product.args) != 2:
        return None
    for activated, up in (product.args, product.args[::-1]):
        gate: Any = next(iter(getattr(activated, "args", ())), None)
        layers = layer_of(gate, x), layer_of(up, x)
        if not all(isinstance(each, Layer) for each in layers) or gate.target == up.target:
            continue
        function = layer_of(activated, gate)
        if function is not None and not any(function.state_dict()):
            name = activation_of(function.forward)
        elif activated.op == "call_function" and len(activated.args) == 1:
            name = activation_of(partial(activated.target, **activated.kwargs))
        else:
            continue
        if name is not None and layers[0]._shape() == layers[1]._shape():
            return {
                "joined": (gate.target, up.target),
                "activation": name,
                "last": down.target,
                "function": None if function is None else (activated.target, type(function)),
            }
    return None
