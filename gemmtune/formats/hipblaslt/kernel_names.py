"""Recognises a kernel in another library build, which spells its name differently.

A Tensile name lists the kernel's parameters, and releases add to that list: hipBLASLt 1.1.0 and
1.2.2 hold the same bf16 kernels for gfx1201, yet not one name is equal.
"""

import re
from collections import defaultdict

_PARAMETER = re.compile(r"_([A-Z]+)([^_]*(?:_\d+)*)")
_MIN_SHARED = 0.75  # or a name that was cut short would fit many kernels


def is_same_kernel(name: str, other: str) -> bool:
    """They solve one type of GEMM, and agree in every parameter that both list."""
    if name == other:
        return True
    (kind, ours), (other_kind, theirs) = _parse(name), _parse(other)
    shared = ours.keys() & theirs.keys()
    return (
        kind == other_kind
        and len(shared) >= _MIN_SHARED * max(len(ours), len(theirs), 1)
        and all(ours[key] == theirs[key] for key in shared)
    )


def _parse(name: str) -> tuple[str, dict[str, list[str]]]:
    kind, tile, rest = name.partition("_MT")
    parameters = defaultdict(list)
    for key, value in _PARAMETER.findall(tile + rest):
        parameters[key].append(value)
    return kind, parameters
