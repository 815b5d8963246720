"""Makes PyTorch models run on gemmloom. Importing this also registers torch.ops.gemmloom."""

import torch

from gemmloom._arrays import register
from gemmloom._quantized import Quantized
from gemmloom._torch_support import require_supported_torch

require_supported_torch()

from gemmloom.torch._aten import disable, enable  # noqa: E402
from gemmloom.torch._dispatch import TORCH, register_sharding_if_used  # noqa: E402
from gemmloom.torch._layers import Linear  # noqa: E402
from gemmloom.torch._swap import set_quantized, swap_linears, unswap_linears  # noqa: E402

__all__ = ["Linear", "disable", "enable", "set_quantized", "swap_linears", "unswap_linears"]

register("torch", "Tensor", TORCH)
torch.serialization.add_safe_globals([Quantized])
register_sharding_if_used()
