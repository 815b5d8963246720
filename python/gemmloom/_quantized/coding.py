"""The quantised formats, and the parts of an array that has one."""

from collections.abc import Sequence
from numbers import Integral
from typing import Any, NamedTuple

from gemmloom import _native
from gemmloom._arrays import one_of

Block = tuple[int | None, int | None]
FLOATS = ("bfloat16", "float16", "float32")


class Format(NamedTuple):
    """A row of the native module's table."""

    name: str
    code_dtype: str
    bits: int
    takes_zero_points: bool
    scale_dtype: str
    block: int  # along a row, or 0 if it may be any
    rule: str
    has_outer_scale: bool

    @property
    def in_pairs(self) -> bool:
        return self.bits == 4

    @property
    def dtypes(self) -> list[str]:
        """That its data may have."""
        return (
            [self.code_dtype, "uint8"] if self.code_dtype.startswith("float") else [self.code_dtype]
        )

    @property
    def scale_dtypes(self) -> list[str]:
        """We make the first."""
        if self.block == 0:
            return [*FLOATS[::-1], "float8_e8m0fnu"]
        return [self.scale_dtype, "uint8"] if self.has_outer_scale else ["uint8", self.scale_dtype]


FORMATS = {row[0]: Format(*row) for row in _native.formats}
LARGEST_SIDE = 2**31 - 2**16


def check_word(word: Any, name: str, words: Sequence[str]) -> None:
    if not isinstance(word, str):
        raise TypeError(f"{name} must be {one_of(words)}, as a string, not {type(word).__name__}")
    if word not in words:
        raise ValueError(f"{name} must be {one_of(words)}, not {word!r}")


def format_of(word: Any, name: str = "format") -> Format:
    if type(word) is not str or word not in FORMATS:
        check_word(word, name, list(FORMATS))
    return FORMATS[word]


def block_of(block: Any, format: str) -> tuple[int, int]:
    """A user's `block`, with 0 for a whole side."""
    width = FORMATS[format].block
    if block is None and width:
        return 1, width
    if not isinstance(block, (tuple, list)) or len(block) != 2:
        raise TypeError(
            "block must be the (rows, columns) that one scale covers, such as (1, 128), or "
            f"(1, None) for a scale to each row, not {block!r}"
        )
    rows, columns = _side(block[0]), _side(block[1])
    if width and (rows, columns) not in ((1, width), (width, 1)):
        raise ValueError(f"block is {tuple(block)}, but {format} has blocks of (1, {width})")
    return rows, columns


def _side(side: Any) -> int:
    if side is None:
        return 0
    if type(side) is not int and not isinstance(side, Integral):
        raise TypeError(f"block's sides must be whole numbers or None, not {side!r}")
    if not 1 <= side <= LARGEST_SIDE:  # type: ignore[operator]
        raise ValueError(f"block's sides must be from 1 to {LARGEST_SIDE}, or None, not {side}")
    return int(side)


def block_count(extent: int, block: int, offset: int = 0) -> int:
    return (offset + extent + block - 1) // block if block else 1


ARRAYS = 5


class Coding(NamedTuple):
    """The native module reads the fields by place. Rows and columns are those of the data."""

    data: Any
    scale: Any
    zero_point: Any
    group_index: Any
    outer_scale: Any
    format: str
    block_rows: int  # 0 is the whole side
    block_columns: int
    row_offset: int = 0
    column_offset: int = 0
    odd: bool = False  # a row's last byte has one 4-bit code
    transposed: bool = False  # the array is the transpose of the data
    # The numbers of the activations' type and of the gate, then the shape that the data had before.
    preshuffled: tuple[int, ...] = ()

    def changed(self, **fields: Any) -> "Coding":
        """As `_replace`, whose result torch.compile cannot return."""
        return Coding(*[fields.get(name, self[i]) for i, name in enumerate(Coding._fields)])

    def stored_shape(self) -> tuple[int, ...]:
        """Counts codes."""
        if self.preshuffled:
            return self.preshuffled[2:]
        shape = tuple(self.data.shape)
        if not FORMATS[self.format].in_pairs:
            return shape
        return (*shape[:-1], 2 * shape[-1] - (1 if self.odd else 0))  # no bool meets a symbol

    def grid(self, shape: Sequence[int]) -> tuple[int, ...]:
        """The shape of the scales for a stored shape."""
        return (
            *shape[:-2],
            block_count(shape[-2], self.block_rows, self.row_offset),
            block_count(shape[-1], self.block_columns, self.column_offset),
        )
