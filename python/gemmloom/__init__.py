"""Matrix products on GPUs, for PyTorch, CuPy, JAX and NumPy arrays."""

from gemmloom import _native, _nvrtc, _torch_support
from gemmloom._api import linear, matmul
from gemmloom._checkpoints import from_awq, from_compressed_tensors, from_gptq, from_mxfp4
from gemmloom._conversions import preshuffle, quantize
from gemmloom._epilogue import Epilogue
from gemmloom._explain import explain
from gemmloom._grouped import grouped_linear, grouped_weight_grad, matmul_list, moe
from gemmloom._precompile import precompile
from gemmloom._quantized import Quantized
from gemmloom._tensors import conv, conv_input_grad, conv_weight_grad, einsum

_nvrtc.offer_wheels()
_torch_support.let_torch_load(Quantized)

__version__ = _native.version
__all__ = [
    "Epilogue",
    "Quantized",
    "__version__",
    "conv",
    "conv_input_grad",
    "conv_weight_grad",
    "einsum",
    "explain",
    "from_awq",
    "from_compressed_tensors",
    "from_gptq",
    "from_mxfp4",
    "grouped_linear",
    "grouped_weight_grad",
    "linear",
    "matmul",
    "matmul_list",
    "moe",
    "precompile",
    "preshuffle",
    "quantize",
]
