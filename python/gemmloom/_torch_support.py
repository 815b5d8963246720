"""What must happen before PyTorch is used, whichever of the two is imported first."""

import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

from gemmloom._arrays import Arrays, register


def require_supported_torch() -> None:
    """Older releases lack private names that we use, and fail late."""
    version = sys.modules["torch"].__version__
    if [int(part) for part in version.split(".")[:2]] < [2, 10]:
        raise ImportError(f"gemmloom needs PyTorch 2.10 or later, and this is {version}")


class _Unsupported(Arrays):
    def __init__(self, cause: Exception) -> None:
        self._cause = cause

    def run(self, op: Any, arguments: tuple[Any, ...]) -> Any:
        raise ImportError(f"gemmloom cannot serve this PyTorch: {self._cause}") from self._cause


def follow_torch() -> None:
    """Loads gemmloom.torch as soon as something else has imported PyTorch."""

    def load() -> None:
        try:
            importlib.import_module("gemmloom.torch")
        except Exception as cause:  # it must not break the import of PyTorch, or of gemmloom
            register("torch", "Tensor", _Unsupported(cause))

    if sys.modules.get("torch") is not None:
        load()
    else:
        sys.meta_path.insert(0, _AfterTorch(load))


class _AfterTorch:
    """A finder that leaves the finding to the others, and calls back once torch has run."""

    def __init__(self, callback: Callable[[], None]) -> None:
        self._callback = callback
        self._searching = False

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if name != "torch" or self._searching:
            return None
        self._searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self._searching = False
        if spec is not None and spec.loader is not None:
            run = spec.loader.exec_module

            def run_and_call_back(module: ModuleType) -> None:
                run(module)
                if module.__name__ == name:
                    self._callback()

            spec.loader.exec_module = run_and_call_back
        return spec  # type: ignore[no-any-return]
