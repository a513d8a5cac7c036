"""Turns one cell into a value, by look-up and never by evaluation.

Each parser raises ValueError with the words that follow `K is "40 96"; ` in a message.
"""

import re
from collections.abc import Callable
from typing import TypeVar

from gemmtune.gemm import DType
from gemmtune.text.errors import quoted

MAX_DIMENSION = 2**31 - 1  # aiter passes dimensions as C ints

_Value = TypeVar("_Value")

_WHOLE_NUMBER = re.compile(r"([+-]?[0-9]{1,30})(?:[.,]0+)?")
# 1.000 is one in English and a thousand in German, and 1,000 is the reverse.
_THOUSANDS_OR_DECIMALS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_SCIENTIFIC = re.compile(r"([+-]?[1-9])(?:[.,]([0-9]{1,30}))?[eE]\+?([0-9]{1,2})")

# Spreadsheets translate booleans when they save.
_TRUE = ("true", "1", "1.0", "yes", "wahr", "vrai", "verdadero")
_FALSE = ("false", "0", "0.0", "no", "falsch", "faux", "falso")
_BOOLEANS = dict.fromkeys(_TRUE, True) | dict.fromkeys(_FALSE, False)

_SHORT_NAMES = {
    DType.BF16: ("bf16",),
    DType.FP16: ("fp16", "f16", "half"),
    DType.FP32: ("fp32", "f32", "float"),
    DType.FP8: ("e4m3fn", "fp8_e4m3fn"),
    DType.FP8_FNUZ: ("e4m3fnuz", "fp8_e4m3fnuz"),
    DType.BF8: ("e5m2", "fp8_e5m2", "bf8"),
    DType.BF8_FNUZ: ("e5m2fnuz", "fp8_e5m2fnuz"),
    DType.TF32: ("xf32", "tfloat32"),
    DType.INT8: ("i8",),
    DType.INT32: ("i32",),
}
_DTYPES = {name: dtype for dtype, names in _SHORT_NAMES.items() for name in (dtype.value, *names)}
# Real types that we cannot tune. Unlike a misspelling, one of these is no error.
_FOREIGN_SHORT_NAMES = {
    "uint8": ("u8",),
    "int16": ("i16",),
    "int4": ("i4", "i4x2"),
    "float64": ("fp64", "f64", "double"),
    "complex64": ("cfloat",),
    "complex128": ("cdouble",),
    "float8_e8m0fnu": ("fp8_e8m0",),
    "float4_e2m1fn_x2": ("fp4", "fp4x2", "mxfp4"),
}
_FOREIGN_TYPES = {
    name: full for full, names in _FOREIGN_SHORT_NAMES.items() for name in (full, *names)
}
_AMBIGUOUS_FP8 = ("fp8", "f8", "float8", "e4m3", "fp8_e4m3", "float8_e4m3")


def parse_cell(column: str, cell: str, parse: Callable[[str], _Value]) -> _Value:
    """Applies a parser, and completes its complaint with the column and the cell."""
    try:
        return parse(cell)
    except ValueError as error:
        raise ValueError(f"{column} is {quoted(cell) if cell else 'empty'}; {error}") from None


def parse_integer(cell: str, expected: str = "a whole number") -> int:
    """Parses a whole number, also as a spreadsheet writes it: 4096.0, 4096,0 or 4.096E+03."""
    if _THOUSANDS_OR_DECIMALS.fullmatch(cell):
        raise ValueError(f"expected {expected}, with no separator: it is ambiguous")
    if scientific := _SCIENTIFIC.fullmatch(cell):
        first_digit, decimals, exponent = scientific[1], scientific[2] or "", int(scientific[3])
        # A spreadsheet saves what it shows, so 1.28E+05 may have been 128256.
        if len(decimals) < exponent:
            raise ValueError(f"expected {expected}, with all its digits: it may be rounded")
        cell = f"{first_digit}{decimals[:exponent]}.{decimals[exponent:]}0"
    match = _WHOLE_NUMBER.fullmatch(cell)
    if not match:
        raise ValueError(f"expected {expected}")
    return int(match[1])


def parse_dimension(cell: str) -> int:
    """Parses a positive whole number that fits a C int."""
    expected = "a positive whole number"
    value = parse_integer(cell, expected)
    if value < 1:
        raise ValueError(f"expected {expected}")
    if value > MAX_DIMENSION:
        raise ValueError(f"expected at most {MAX_DIMENSION}")
    return value


def parse_boolean(cell: str) -> bool:
    value = _BOOLEANS.get(cell.lower())
    if value is None:
        raise ValueError("expected True or False")
    return value


def parse_dtype(cell: str) -> DType:
    """Parses any name of an element type that gemmtune tunes."""
    name = _without_module(cell)
    if name in _AMBIGUOUS_FP8:
        raise ValueError(
            "that is ambiguous: write float8_e4m3fnuz (gfx942) or float8_e4m3fn (other GPUs)"
        )
    if name not in _DTYPES:
        raise ValueError(f"expected one of {', '.join(dtype.value for dtype in DType)}")
    return _DTYPES[name]


def parse_type_name(cell: str) -> str:
    """Returns torch's name for any type that we know, whether or not we can tune it."""
    return _FOREIGN_TYPES.get(_without_module(cell)) or parse_dtype(cell).value


def _without_module(cell: str) -> str:
    return cell.lower().removeprefix("aiter.").removeprefix("dtypes.").removeprefix("torch.")


MAX_COUNTS = 100_000

_ITEM = re.compile(r"([0-9]+)(?:-([0-9]+)(?::([0-9]+))?)?")


def parse_counts(text: str) -> tuple[int, ...]:
    """Parses a list like 1,2,8-64:8 into its distinct numbers, in order.

    A range includes its end if the step lands on it.
    """
    counts: dict[int, None] = {}
    for item in map(str.strip, text.split(",")):
        try:
            values = _parse_range(item)
        except ValueError as error:
            raise ValueError(f"found {quoted(item)}; {error}") from None
        if len(counts) + len(values) > MAX_COUNTS:
            raise ValueError(f"expected at most {MAX_COUNTS:,} values")
        counts.update(dict.fromkeys(values))
    return tuple(counts)


def _parse_range(item: str) -> range:
    match = _ITEM.fullmatch(item)
    if not match:
        raise ValueError("expected a number or a range FIRST-LAST:STEP, as in 1,2,8-64:8")
    first = parse_dimension(match[1])
    last = parse_dimension(match[2] or match[1])
    step = parse_dimension(match[3] or "1")
    if last < first:
        raise ValueError("expected the smaller number first")
    return range(first, last + 1, step)
