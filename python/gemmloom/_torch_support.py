"""What must happen before PyTorch is used, whichever of the two is imported first."""

import importlib.util
import sys
from collections.abc import Callable, Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def require_supported_torch() -> None:
    """Older releases lack private names that we use, and fail late."""
    version = sys.modules["torch"].__version__
    if [int(part) for part in version.split(".")[:2]] < [2, 10]:
        raise ImportError(f"gemmloom needs PyTorch 2.10 or later, and this is {version}")


def let_torch_load(kind: type) -> None:
    """Tells torch.load that the class is safe, without importing PyTorch for those who lack it."""

    def register(torch: Any) -> None:
        if hasattr(getattr(torch, "serialization", None), "add_safe_globals"):
            torch.serialization.add_safe_globals([kind])

    if "torch" in sys.modules:
        register(sys.modules["torch"])
    else:
        sys.meta_path.insert(0, _AfterTorch(register))


class _AfterTorch:
    """A finder that leaves the finding to the others, and calls back once torch has run."""

    def __init__(self, callback: Callable[[ModuleType], None]) -> None:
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
                    self._callback(module)

            spec.loader.exec_module = run_and_call_back
        return spec  # type: ignore[no-any-return]
