"""This module turns our ctypes declarations into C++ that compiles only if the headers agree."""

import ctypes
import subprocess
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from tests.support import needs

_PRELUDE = """
#include <cstddef>
#include <string>
#include <type_traits>
#include <vector>

// How a value is passed: 0 for none, -1 for an address, else its size, plus 100 if it is a float.
template <class T> constexpr int passing() {
  if constexpr (std::is_void_v<T>) return 0;
  else if constexpr (std::is_pointer_v<T> || std::is_reference_v<T>) return -1;
  else return sizeof(T) + 100 * std::is_floating_point_v<T>;
}
template <int...> struct Passing {};
template <class R, class... A> Passing<passing<R>(), passing<A>()...> passing_of(R (*)(A...));
// A string is returned through a hidden first argument.
template <class... A> Passing<-1, -1, passing<A>()...> passing_of(std::string (*)(A...));
"""


def constants(by_c_name: Mapping[str, int]) -> Iterator[str]:
    for name, value in by_c_name.items():
        yield f'static_assert((long long)({name}) == {value}, "{name}");'


def signatures(prefix: str, table: Mapping[str, tuple]) -> Iterator[str]:
    for name, types in table.items():
        ours = f"Passing<{', '.join(str(_passing(each)) for each in types)}>"
        theirs = f"decltype(passing_of(&{prefix}{name}))"
        yield f'static_assert(std::is_same_v<{theirs}, {ours}>, "{prefix}{name}");'


def structure(c_name: str, ours: type[ctypes.Structure]) -> Iterator[str]:
    """Fields have their C names. Those that begin with an underscore are padding."""
    yield f'static_assert(sizeof({c_name}) == {ctypes.sizeof(ours)}, "{c_name}");'
    for name, *_ in ours._fields_:
        if not name.startswith("_"):
            field, label = getattr(ours, name), f'"{c_name}.{name}"'
            yield f"static_assert(offsetof({c_name}, {name}) == {field.offset}, {label});"
            yield f"static_assert(sizeof({c_name}::{name}) == {field.size}, {label});"


def references(functions: Iterable[str]) -> Iterator[str]:
    for number, function in enumerate(functions):
        yield f"auto reference{number} = &{function};"


def compile_object(
    path: Path, headers: Iterable[str], lines: Iterable[str], *flags: str
) -> subprocess.CompletedProcess:
    source = "\n".join([*(f"#include <{header}>" for header in headers), _PRELUDE, *lines])
    command = [needs.program("g++"), "-std=c++17", "-w", *flags, "-xc++", "-c", "-", "-o", path]
    return subprocess.run(command, input=source, capture_output=True, text=True)


def undefined_symbols(path: Path) -> set[str]:
    command = [needs.program("nm"), "--undefined-only", path]
    return set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())


def _passing(c_type) -> int:
    if c_type is None:
        return 0
    if c_type in (ctypes.c_void_p, ctypes.c_char_p) or hasattr(c_type, "contents"):
        return -1
    return ctypes.sizeof(c_type) + 100 * (c_type in (ctypes.c_float, ctypes.c_double))
