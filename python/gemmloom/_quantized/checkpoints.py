"""Reads the tensors that checkpoints hold, with their own framework's operations.

Each gives a weight of (..., N, K). Some look at values, and so wait for the GPU.
"""

import math
from collections import Counter
from collections.abc import Sequence
from typing import Any, Literal

from gemmloom._arrays import check_dtype, kind_of
from gemmloom._quantized import Quantized
from gemmloom._quantized.coding import FLOATS, FORMATS, Block, block_count, block_of, check_word

_AWQ_NIBBLES = [0, 4, 1, 5, 2, 6, 3, 7]  # that hold a word's eight columns
_BYTE_FORMATS = {
    described.dtypes[0]: name
    for name, described in FORMATS.items()
    if not described.in_pairs and not described.block
}


def from_gptq(
    qweight: Any,
    qzeros: Any,
    scales: Any,
    g_idx: Any = None,
    *,
    checkpoint_format: Literal["gptq", "gptq_v2"],
    group_size: int | None = None,
) -> Quantized:
    """A GPTQ layer of 4 or 8 bits, with or without act-order.

    Args:
        qweight, qzeros, scales, g_idx: (K/8, N), (groups, N/8), (groups, N) and (K,). With 8
            bits, a word holds 4 codes.
        checkpoint_format: As in the model's configuration, where none means "gptq". That format
            stores each zero point less one, and the tensors do not show which they have.
        group_size: Needed only with no `g_idx`, if K / groups is not a power of two.
    """
    check_word(checkpoint_format, "checkpoint_format", ("gptq", "gptq_v2"))
    *experts, words, n = _checked(qweight, "qweight", ["int32"])
    groups = _checked(scales, "scales", FLOATS)[-2]
    _checked(scales, "scales", FLOATS, (*experts, groups, n))
    bits = _bits_of("GPTQ", n, _checked(qzeros, "qzeros", ["int32"])[-1], (4, 8))
    k, unpack = words * 32 // bits, _nibbles if bits == 4 else _bytes
    _checked(qzeros, "qzeros", ["int32"], (*experts, groups, block_count(n, 32 // bits)))
    if checkpoint_format == "gptq":
        _refuse_lost_zero_points(unpack(qzeros), bits)
        qzeros = qzeros + 0xFFFFFFFF // (2**bits - 1)  # one in each field
    codes, zeros = _bytes(qweight.swapaxes(-1, -2)), unpack(qzeros)[..., :n].swapaxes(-1, -2)
    group, index = None if group_size == -1 else group_size, None
    if g_idx is not None:
        group, index = _grouping(g_idx, "g_idx", k, groups, k if group_size == -1 else group_size)
    elif group_size is None:
        group = _guess_side(k, groups, "group_size")
    return Quantized(
        codes if bits == 4 else _signed(codes),
        scales.swapaxes(-1, -2),
        format=f"int{bits}",
        block=(1, group),
        zero_point=_zero_points(zeros, 8) if bits == 4 else _zero_points(_signed(zeros), 0),
        group_index=index,
    )


def _bits_of(scheme: str, columns: int, words: int, supported: Sequence[int]) -> int:
    """`words` hold a code for each of the `columns`."""
    if words != block_count(columns, 8):
        for bits in (2, 3, 5, 6, 7, 8):
            if words * 32 == columns * bits:
                if bits in supported:
                    return bits
                widths = " and ".join(map(str, supported))
                raise ValueError(
                    f"this is {bits}-bit {scheme}, and only {widths} bits are supported"
                )
    return 4


def _refuse_lost_zero_points(stored: Any, bits: int) -> None:
    """GPTQModel takes 0x11111111 from each word, so a zero point of 0 borrows from the next.

    AutoGPTQ instead sets every higher nibble of that word, which loses their values. A file is
    GPTQModel's if any 15 has something else above it.
    """
    is_full = stored.reshape(-1, 32 // bits) == 2**bits - 1
    lower, upper = is_full[:, :-1], is_full[:, 1:]
    if bool(lower.any()) and not bool((lower & ~upper).any()):
        raise ValueError(
            f"qzeros has words that end in a run of {2**bits - 1}s. AutoGPTQ stores a zero point "
            "of 0 so, and overwrites the ones after it; from GPTQModel they would be 0, 1, 1 and "
            "so on. If you know their values, store them as they are, and pass "
            "checkpoint_format='gptq_v2'"
        )


def from_awq(qweight: Any, qzeros: Any, scales: Any) -> Quantized:
    """A 4-bit AWQ layer of the GEMM variant: (K, N/8), (groups, N/8) and (groups, N)."""
    *experts, k, words = _checked(qweight, "qweight", ["int32"])
    *_, groups, n = _checked(scales, "scales", FLOATS)
    _bits_of("AWQ", n, words, (4,))
    _checked(scales, "scales", FLOATS, (*experts, groups, 8 * words))
    _checked(qzeros, "qzeros", ["int32"], (*experts, groups, words))
    if k % 2 or groups == 0 or k % groups:
        raise ValueError(f"qweight has {k} rows, which must be even and fill {groups} equal groups")

    def columns(packed: Any) -> Any:
        nibbles = _nibbles(packed).reshape(*packed.shape, 8)[..., _AWQ_NIBBLES]
        return nibbles.reshape(*packed.shape[:-1], 8 * words).swapaxes(-1, -2)

    codes = columns(qweight)
    return Quantized(
        kind_of(codes).compact(codes[..., 0::2] | codes[..., 1::2] << 4),
        scales.swapaxes(-1, -2),
        format="int4",
        block=(1, k // groups if groups > 1 else None),
        zero_point=_zero_points(columns(qzeros), 8),
    )


def from_mxfp4(blocks: Any, scales: Any) -> Quantized:
    """A gpt-oss weight, in the same memory: uint8 of (..., N, K/32, 16) and of (..., N, K/32)."""
    shape = _checked(blocks, "blocks", ["uint8"])
    _refuse_other_floats(shape[-1] if len(shape) >= 3 else 0, scales)
    if len(shape) < 3 or shape[-1] != 16:
        raise ValueError(f"blocks has shape {shape}, but needs (..., N, K/32, 16)")
    _checked(scales, "scales", FORMATS["mxfp4"].scale_dtypes, shape[:-1])
    return Quantized(blocks.reshape(*shape[:-2], 16 * shape[-2]), scales, format="mxfp4")


def _refuse_other_floats(bytes_per_scale: float, scales: Any) -> None:
    dtype = kind_of(scales).dtype_name(getattr(scales, "dtype", None))
    if dtype == "float8_e4m3fn" or bytes_per_scale == 8:
        raise ValueError(
            "this is NVFP4, with a scale for each 16 codes: give from_compressed_tensors its "
            "weight_global_scale, or use from_modelopt"
        )
    if bytes_per_scale == 24:
        raise ValueError("this is MXFP6, with 24 bytes for each scale, which is not supported")


def from_compressed_tensors(
    weight: Any,
    weight_scale: Any,
    *,
    weight_shape: Any = None,
    weight_zero_point: Any = None,
    weight_g_idx: Any = None,
    weight_global_scale: Any = None,
    block: Block | None = None,
) -> Quantized:
    """A compressed-tensors layer: FP8, int8, packed int4 or int8, MXFP8, MXFP4 or NVFP4.

    Experts may be stacked along leading dimensions, and each then has its own scales.

    Args:
        weight: The checkpoint's `weight`, or its `weight_packed`.
        weight_shape: Needed for packed integers.
        weight_global_scale: Needed for NVFP4. It divides the other scales.
        block: The configuration's `block_structure`, or (1, `group_size`). Needed only if the
            shapes do not settle it.
    """
    if weight_global_scale is not None:
        check_dtype(weight_global_scale, "weight_global_scale", ["float32"])
        return _nvfp4(weight, weight_scale, 1 / weight_global_scale, "weight_global_scale")
    dtype = check_dtype(weight, "weight", ["int32", "uint8", *_BYTE_FORMATS])
    shape = _checked(weight, "weight", [dtype])
    if dtype == "uint8" and len(getattr(weight_scale, "shape", ())) > 0:
        _refuse_other_floats(shape[-1] / max(weight_scale.shape[-1], 1), weight_scale)
    scale_dtype = check_dtype(weight_scale, "weight_scale", [*FLOATS, "uint8", "float8_e8m0fnu"])
    format = _BYTE_FORMATS.get(dtype, "")
    if dtype == "int32":
        format, weight, shape = _unpacked(weight, weight_shape)
    elif dtype == "uint8":
        format, shape = "mxfp4", (*shape[:-1], 2 * shape[-1])
    elif dtype == "float8_e4m3fn" and scale_dtype == "uint8":
        format = "mxfp8"
    *experts, n, k = shape
    if weight_shape is not None and _layer_shape(weight_shape)[-2:] != (n, k):
        raise ValueError(f"weight_shape is {_layer_shape(weight_shape)}, but weight holds {shape}")
    scale = _layer_grids(weight_scale, "weight_scale", experts)
    rows, groups = scale.shape[-2:]

    index = None
    # Layers with no act-order may hold a g_idx of -1s.
    if weight_g_idx is not None and not bool((weight_g_idx == -1).all()):
        size = None if block is None else block_of(block, format)[1] or k
        group, index = _grouping(weight_g_idx, "weight_g_idx", k, groups, size)
        block = 1 if block is None else block[0], group
    elif block is None and not FORMATS[format].block:
        gate_and_up = bool(experts) and len(weight_scale.shape) < len(shape) and rows == 2
        block = _guess_block(n, k, rows, groups, gate_and_up)
    block_of(block, format)
    zeros = weight_zero_point
    if zeros is not None:
        zeros = _compressed_zero_points(zeros, format, (*experts, rows, groups))
    return Quantized(
        weight, scale, format=format, block=block, shape=shape, zero_point=zeros, group_index=index
    )


def from_modelopt(weight: Any, weight_scale: Any, weight_scale_2: Any) -> Quantized:
    """An NVFP4 layer of NVIDIA's ModelOpt, in the same memory. Experts may be stacked.

    `weight_scale_2` multiplies the other scales.
    """
    check_dtype(weight_scale_2, "weight_scale_2", ["float32"])
    return _nvfp4(weight, weight_scale, weight_scale_2, "weight_scale_2")


def _nvfp4(weight: Any, scale: Any, outer: Any, name: str) -> Quantized:
    *experts, n, _ = _checked(weight, "weight", FORMATS["nvfp4"].dtypes)
    outer = _layer_grids(outer, name, experts)
    if experts and outer.shape[-2] == 2 and n % 2 == 0:  # of the gate and of the up projection
        outer = outer[..., [row * 2 // n for row in range(n)], :]
    if outer.shape[-2] not in (1, n):
        raise ValueError(
            f"{name} has {outer.shape[-2]} values for {n} rows, and does not show which rows each "
            "has: give each row its own"
        )
    return Quantized(weight, scale, format="nvfp4", outer_scale=outer)


def _layer_grids(array: Any, name: str, experts: Sequence[int]) -> Any:
    """Gives it the experts' dimensions, then one for rows and one for groups."""
    shape, count = tuple(array.shape), len(experts)
    if math.prod(shape) == 1:
        return array.reshape(1, 1)
    if len(shape) < count + 2 and shape[:count] == tuple(experts):
        return array.reshape(*experts, math.prod(shape[count:]), 1)
    if len(shape) != count + 2:
        raise ValueError(
            f"{name} has shape {shape}, but must start with the experts, {(*experts,)}"
        )
    return array


def _guess_block(n: int, k: int, rows: int, groups: int, gate_and_up: bool) -> Block:
    if rows == n:
        return 1, _guess_side(k, groups, "block")
    if gate_and_up and n % 2 == 0:
        return n // 2, None
    height = _guess_side(n, rows, "block")
    # Layers that were fused leave such scales too, and need not be of one size.
    if height is not None and groups == 1 and not k <= height <= 128:
        raise ValueError(
            f"{rows} scales for {n} rows do not show which rows each has: pass block, or give "
            "each row its scale"
        )
    return height, _guess_side(k, groups, "block")


def _layer_shape(weight_shape: Any) -> tuple[int, ...]:
    sides = weight_shape.tolist() if hasattr(weight_shape, "tolist") else list(weight_shape)
    while sides and isinstance(sides[0], list):  # stacked with the experts
        if any(other != sides[0] for other in sides):
            raise ValueError("weight_shape differs between the experts")
        sides = sides[0]
    return tuple(int(side) for side in sides)


def _unpacked(packed: Any, weight_shape: Any) -> tuple[str, Any, tuple[int, ...]]:
    """The format, the data and the shape of compressed-tensors' packed integers."""
    if weight_shape is None:
        raise ValueError("weight is packed in int32, so weight_shape must be given")
    given = _layer_shape(weight_shape)
    *outer, words = packed.shape
    if len(given) >= 2 and tuple(outer[1 - len(given) :]) == given[:-1]:
        k = given[-1]
        if words == block_count(k, 8):
            return "int4", _bytes(packed)[..., : block_count(k, 2)], (*outer, k)
        # Releases that split no code between words put four of 7 bits in each, too.
        seven_bits = k >= 4 and bool(packed.any()) and not bool((packed >> 28).any())
        if words == block_count(k, 4) and not seven_bits:
            return "int8", _signed(_bytes(packed)[..., :k]), (*outer, k)
        for bits in (1, 2, 3, 5, 6, 7):
            if words in (block_count(k * bits, 32), block_count(k, 32 // bits)):
                raise ValueError(
                    f"weight has {bits}-bit codes, and only 4 and 8 bits are supported"
                )
    raise ValueError(
        f"weight has shape {tuple(packed.shape)} and weight_shape is {given}, but (N, K) codes "
        "need (N, K/8) words at 4 bits, or (N, K/4) at 8"
    )


def _compressed_zero_points(zeros: Any, format: str, grid: tuple[int, ...]) -> Any:
    """They are signed, or else packed along N with the codes' offset."""
    name = "weight_zero_point"
    dtype = check_dtype(zeros, name, ["int32", *FLOATS, *_BYTE_FORMATS])
    if not format.startswith("int"):
        if not bool((kind_of(zeros).cast(zeros, "float32") == 0).all()):
            raise ValueError(f"{name} must be all zeros for {format}")
        return None
    check_dtype(zeros, name, ["int8", "int32"])
    middle = 8 if format == "int4" else 0
    *experts, rows, groups = grid
    if dtype == "int8":
        return _zero_points(_layer_grids(zeros, name, experts) + middle, middle)
    _checked(zeros, name, [dtype], (*experts, block_count(rows, 8 if middle else 4), groups))
    along_n = zeros.swapaxes(-1, -2)
    unpacked = _nibbles(along_n) if middle else _signed(_bytes(along_n))
    return _zero_points(unpacked[..., :rows].swapaxes(-1, -2), middle)


def _checked(
    array: Any, name: str, dtypes: Sequence[str], wanted: tuple[int, ...] | None = None
) -> tuple[int, ...]:
    """Returns its shape."""
    check_dtype(array, name, dtypes, f", with shape {wanted}" if wanted else "")
    shape = tuple(array.shape)
    if wanted is not None and shape != wanted:
        raise ValueError(f"{name} has shape {shape}, but the weight needs {wanted}")
    if wanted is None and len(shape) < 2:
        raise ValueError(f"{name} has shape {shape}, and needs at least 2 dimensions")
    return shape


def _bytes(words: Any) -> Any:
    kind = kind_of(words)
    flat = kind.compact(words).reshape(-1).view(kind.library(words).uint8)
    return flat.reshape(*words.shape[:-1], 4 * words.shape[-1])


def _nibbles(words: Any) -> Any:
    pairs = _bytes(words)
    nibbles = kind_of(pairs).library(pairs).stack([pairs & 15, pairs >> 4], -1)
    return nibbles.reshape(*words.shape[:-1], 8 * words.shape[-1])


def _signed(offset_bytes: Any) -> Any:
    return (offset_bytes ^ 128).view(kind_of(offset_bytes).library(offset_bytes).int8)


def _zero_points(zeros: Any, default: int) -> Any:
    """None if they say nothing, since the kernels are faster without."""
    return None if bool((zeros == default).all()) else kind_of(zeros).cast(zeros, "int8")


def _grouping(
    g_idx: Any, name: str, k: int, groups: int, size: int | None
) -> tuple[int | None, Any]:
    """The group size, and the index unless it is merely the column divided by that."""
    _checked(g_idx, name, ["int32", "int64"], (k,))
    index = g_idx.tolist()
    if not all(0 <= group < groups for group in index):
        raise ValueError(f"{name} must be from 0 to {groups - 1}, as there are {groups} groups")
    largest = max(Counter(index).values(), default=1)
    if largest > (size or k) or (groups > 1 and largest == k and size in (None, k)):
        raise ValueError(
            f"{name} puts {largest} of {k} columns in one group, which contradicts {groups} groups"
            f"{f' of {size}' if size else ''}. If it is only a placeholder, leave it out"
        )
    if groups <= 1:
        return None, None
    size = largest
    if block_count(k, size) == groups and index == [column // size for column in range(k)]:
        return size, None
    return size, kind_of(g_idx).cast(g_idx, "int32")


def _guess_side(extent: int, count: int, argument: str) -> int | None:
    """A block's side. 192 in two blocks may be 96 + 96 or 128 + 64, so that is refused."""
    if count == 1:
        return None
    if count == 0 or extent % count or (extent // count).bit_count() != 1:
        raise ValueError(
            f"{count} scales along a side of {extent} do not show their blocks: pass {argument}"
        )
    return extent // count
