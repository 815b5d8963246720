"""Finds NVRTC in NVIDIA's wheels, which PyTorch, CuPy and JAX bring with them."""

import importlib.util
import os
from pathlib import Path

_IN_WHEELS = ("cu13/lib/libnvrtc.so.13", "cuda_nvrtc/lib/libnvrtc.so.12")


def offer_wheels() -> None:
    """Lists them, newest first, for the module and the command, which so choose alike.

    An empty GEMMLOOM_NVRTC asks for none.
    """
    nvidia = importlib.util.find_spec("nvidia")
    folders = (nvidia and nvidia.submodule_search_locations) or []
    libraries = [Path(folder, name).absolute() for name in _IN_WHEELS for folder in folders]
    found = [
        str(file) for file in libraries if file.is_file() and "GEMMLOOM_NVRTC" not in os.environ
    ]
    os.environ["GEMMLOOM_NVRTC_WHEELS"] = "\n".join(found)
