"""A quantised array: codes, and the scales that make them values."""

import copy
import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, final

from gemmloom._arrays import Arrays, check_dtype, kind_of, register
from gemmloom._quantized.coding import FORMATS, Block, Coding, block_count, block_of, format_of


def checked_scale(scale: Any, shape: tuple[int, ...], coding: Coding) -> Any:
    """Returns it with a dimension for the rows and one for the columns."""
    grid = coding.grid(shape)
    block = coding.block_rows or None, coding.block_columns or None
    if coding.group_index is not None and len(getattr(scale, "shape", ())) >= 2:
        grid = (*grid[:-1], max(scale.shape[-1], 1))
    return _checked_grid(scale, "scale", FORMATS[coding.format].scale_dtypes, grid, shape, block)


def _checked_grid(
    array: Any,
    name: str,
    dtypes: Sequence[str],
    grid: tuple[int, ...],
    shape: tuple[int, ...],
    block: Block,
) -> Any:
    if not hasattr(array, "dtype") or kind_of(array).dtype_name(array.dtype) not in dtypes:
        check_dtype(array, name, dtypes, f", with shape {grid}")
    given = tuple(array.shape)
    if grid[-2:] == (1, 1) and given in ((), (1,)):
        return array.reshape(1, 1)
    if grid[-1] == 1 and given == grid[:-1]:
        return array[..., None]
    batches = zip(given[-3::-1], grid[-3::-1], strict=False)
    if (
        len(given) > len(grid)
        or given[-2:] != grid[-2:]
        or any(x not in (1, y) for x, y in batches)
    ):
        hint = ": pass its transpose" if given[-2:] == (grid[-1], grid[-2]) else ""
        raise ValueError(
            f"{name} has shape {given}, but an array of shape {shape} in blocks of {block} needs "
            f"{grid}{hint}"
        )
    return array


def _checked_offset(offset: Any, block: tuple[int, int]) -> tuple[int, int]:
    if not isinstance(offset, (tuple, list)) or len(offset) != 2:
        raise TypeError(f"block_offset must be (rows, columns), not {offset!r}")
    rows, columns = operator.index(offset[0]), operator.index(offset[1])
    last = max(block[0] - 1, 0), max(block[1] - 1, 0)
    if not (0 <= rows <= last[0] and 0 <= columns <= last[1]):
        raise ValueError(f"block_offset is {(rows, columns)}, but must be from (0, 0) to {last}")
    return rows, columns


def _cut(array: Any, axis: int, index: slice | int) -> Any:
    """`axis` counts from the end."""
    return array[(..., index, *[slice(None)] * (-1 - axis))]


@final
class Quantized:
    """Matrices of codes whose values are `(code - zero_point) * scale`, for `matmul` and `linear`.

    It shares the memory of its arrays, which are of one framework and on one device.

    Args:
        data: (..., rows, columns) of the format's type, or its bytes as uint8. 4-bit codes lie two
            to a byte along a row, the first one low.
        scale: One for each block, with any strides: float32, bfloat16, float16 or E8M0. The MX
            formats take only E8M0, and NVFP4 only E4M3, which may be uint8. Leading
            dimensions broadcast.
        format: "fp8_e4m3", "fp8_e5m2", either with "_fnuz", "int8", "int4", "mxfp8", "mxfp4"
            or "nvfp4".
        block: The (rows, columns) that one scale covers. None is a whole side. MX has (1, 32),
            and NVFP4 (1, 16).
        shape: The shape in codes. Only an odd number of 4-bit codes to a row needs it.
        zero_point: int8, shaped as the scales. By default 8 for int4, whose codes are 0 to 15.
        group_index: int32, giving each column its column of scales.
        outer_scale: NVFP4's float32 factor: one for each matrix, or a column with one for each row.
        block_offset: How far into its first block the matrix starts.

    Raises:
        TypeError, ValueError: The message gives the type or shape that is needed.
    """

    _coding: Coding
    _decode: ClassVar[Callable[["Quantized", Any], Any]]  # _ops/conversions.py sets it

    def __init__(
        self,
        data: Any,
        scale: Any,
        *,
        format: str,
        block: Block | None = None,
        shape: Sequence[int] | None = None,
        zero_point: Any = None,
        group_index: Any = None,
        outer_scale: Any = None,
        block_offset: tuple[int, int] = (0, 0),
    ) -> None:
        check_dtype(data, "data", format_of(format).dtypes, f" for {format}")
        if len(data.shape) < 2:
            raise ValueError(f"data has shape {tuple(data.shape)}, and needs at least 2 dimensions")
        sides = block_of(block, format)
        odd = FORMATS[format].in_pairs and bool(shape) and shape is not None and shape[-1] % 2 == 1
        offset = _checked_offset(block_offset, sides)
        coding = Coding(data, None, None, group_index, None, format, *sides, *offset, odd)
        stored = coding.stored_shape()
        if shape is not None and (tuple(shape) != stored or stored[-1] < 0):
            whole = coding.changed(odd=False).stored_shape()
            raise ValueError(f"shape is {tuple(shape)}, but data holds {whole} codes of {format}")
        if group_index is not None:
            check_dtype(group_index, "group_index", ["int32"], f", with shape {stored[-1:]}")
            if tuple(group_index.shape) != stored[-1:]:
                raise ValueError(
                    f"group_index has shape {tuple(group_index.shape)}, but needs {stored[-1:]}"
                )
        scale = checked_scale(scale, stored, coding)
        if zero_point is not None:
            if not FORMATS[format].takes_zero_points:
                raise ValueError(f"zero_point is for int8 and int4, not {format}")
            grid = (*stored[:-2], *scale.shape[-2:])
            shown = sides[0] or None, sides[1] or None
            zero_point = _checked_grid(zero_point, "zero_point", ["int8"], grid, stored, shown)
        if FORMATS[format].has_outer_scale:
            by_rows = tuple(getattr(outer_scale, "shape", ()))[-2:] == (stored[-2], 1)
            grid, shown = (
                (*stored[:-2], stored[-2] if by_rows else 1, 1),
                (1 if by_rows else None, None),
            )
            outer_scale = _checked_grid(
                outer_scale, "outer_scale", ["float32"], grid, stored, shown
            )
        elif outer_scale is not None:
            raise ValueError(f"outer_scale is for nvfp4, not {format}")
        self._coding = coding.changed(scale=scale, zero_point=zero_point, outer_scale=outer_scale)

    @property
    def data(self) -> Any:
        self._refuse_if_preshuffled("show its data")
        return self._oriented(self._coding.data)

    @property
    def scale(self) -> Any:
        return self._oriented(self._coding.scale)

    @property
    def zero_point(self) -> Any:
        return self._oriented(self._coding.zero_point)

    @property
    def outer_scale(self) -> Any:
        return self._oriented(self._coding.outer_scale)

    @property
    def group_index(self) -> Any:
        return self._coding.group_index

    @property
    def format(self) -> str:
        return self._coding.format

    @property
    def shape(self) -> tuple[int, ...]:
        shape = self._coding.stored_shape()
        return (*shape[:-2], shape[-1], shape[-2]) if self._coding.transposed else shape

    @property
    def block(self) -> Block:
        coding = self._coding
        rows, columns = coding.block_rows or None, coding.block_columns or None
        return (columns, rows) if coding.transposed else (rows, columns)

    @property
    def block_offset(self) -> tuple[int, int]:
        rows, columns = self._coding.row_offset, self._coding.column_offset
        return (columns, rows) if self._coding.transposed else (rows, columns)

    @property
    def mT(self) -> "Quantized":
        """Each matrix's transpose, in the same memory."""
        return trusted(self._coding.changed(transposed=not self._coding.transposed))

    def shard(self, dim: int, start: int, stop: int) -> "Quantized":
        """The part from `start` to `stop` along `dim`, in the same memory. It may cut a block.

        Along a row of 4-bit codes, `start` must be even.
        """
        self._refuse_if_preshuffled("be sharded")
        shape, coding = self.shape, self._coding
        dim, start, stop = operator.index(dim), operator.index(start), operator.index(stop)
        if not -len(shape) <= dim < len(shape):
            raise ValueError(f"dim is {dim}, but the shape is {shape}")
        if not 0 <= start <= stop <= shape[dim]:
            raise ValueError(f"{start} to {stop} is not within dimension {dim} of shape {shape}")
        axis = dim % len(shape) - len(shape)
        if axis < -2:
            return self._of_batch(axis, slice(start, stop))
        if coding.transposed:
            axis = -3 - axis

        part = slice(start, stop)
        if axis == -1 and FORMATS[coding.format].in_pairs:
            if start % 2:
                raise ValueError(f"start is {start}, but must be even: 4-bit codes share bytes")
            part = slice(start // 2, (stop + 1) // 2)
            coding = coding.changed(odd=stop % 2 == 1)
        coding = coding.changed(data=_cut(coding.data, axis, part))
        if axis == -2 and coding.outer_scale is not None and coding.outer_scale.shape[-2] > 1:
            coding = coding.changed(outer_scale=_cut(coding.outer_scale, axis, part))
        if axis == -1 and coding.group_index is not None:
            return trusted(coding.changed(group_index=coding.group_index[start:stop]))
        block = coding.block_columns if axis == -1 else coding.block_rows
        if block == 0:
            return trusted(coding)
        first, offset = divmod(
            start + (coding.column_offset if axis == -1 else coding.row_offset), block
        )
        blocks = slice(first, first + block_count(stop - start, block, offset))
        coding = coding.changed(
            scale=_cut(coding.scale, axis, blocks),
            zero_point=None if coding.zero_point is None else _cut(coding.zero_point, axis, blocks),
            row_offset=coding.row_offset if axis == -1 else offset,
            column_offset=offset if axis == -1 else coding.column_offset,
        )
        return trusted(coding)

    def __getitem__(self, index: int) -> "Quantized":
        """One expert, or one entry of a batch."""
        self._refuse_if_preshuffled("be indexed")
        if len(self._coding.data.shape) == 2:
            raise TypeError("a Quantized matrix has no leading dimension to index: use shard")
        return self._of_batch(-len(self._coding.data.shape), operator.index(index))

    def dequantize(self, dtype: Any = "float32") -> Any:
        """The values, as an array of bfloat16, float16 or float32."""
        self._refuse_if_preshuffled("be dequantised")
        return self._oriented(
            Quantized._decode(trusted(self._coding.changed(transposed=False)), dtype)
        )

    def __repr__(self) -> str:
        note = ", preshuffled" if self._coding.preshuffled else ""
        return f"Quantized(format={self.format!r}, shape={self.shape}, block={self.block}{note})"

    def __getstate__(self) -> dict[str, Any]:
        self._refuse_if_preshuffled("be saved")
        return self._coding._asdict()

    def __setstate__(self, state: dict[str, Any]) -> None:
        self._coding = Coding(**{"outer_scale": None, **state})

    def __deepcopy__(self, memo: dict[int, Any]) -> "Quantized":
        return trusted(copy.deepcopy(self._coding, memo))

    def _of_batch(self, axis: int, index: slice | int) -> "Quantized":
        def cut(grid: Any) -> Any:
            if grid is None or len(grid.shape) < -axis:
                return grid
            if grid.shape[axis] == 1:  # it may be broadcast
                return grid if isinstance(index, slice) else _cut(grid, axis, 0)
            return _cut(grid, axis, index)

        coding = self._coding
        grids = {
            name: cut(getattr(coding, name)) for name in ("scale", "zero_point", "outer_scale")
        }
        return trusted(coding.changed(data=_cut(coding.data, axis, index), **grids))

    def _oriented(self, array: Any) -> Any:
        return array.swapaxes(-1, -2) if self._coding.transposed and array is not None else array

    def _refuse_if_preshuffled(self, action: str) -> None:
        if self._coding.preshuffled:
            raise TypeError(
                f"a preshuffled weight cannot {action}, as its order depends on the chip and the "
                "release: use the weight that it was made from"
            )


def trusted(coding: Coding) -> Quantized:
    """From parts that are known to fit."""
    result = object.__new__(Quantized)
    result._coding = coding
    return result


def from_fields(*fields: Any) -> Quantized:
    return trusted(Coding(*fields))


class _OfData(Arrays):
    """A Quantized is of its data's kind."""

    def run(self, op: Any, arguments: tuple[Any, ...]) -> Any:
        return kind_of(arguments[0]._coding.data).run(op, arguments)

    def scalar(self, like: Any, value: float) -> Any:
        return kind_of(like._coding.data).scalar(like._coding.data, value)


register(__name__, "Quantized", _OfData())
