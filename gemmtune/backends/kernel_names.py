"""This module recognises a kernel in another library build, which spells its name differently.

A Tensile name lists the kernel's parameters, and releases add to that list: hipBLASLt 1.1.0 and
1.2.2 hold the same bf16 kernels for gfx1201, yet not one name is equal.
"""

import re
from collections import defaultdict
from functools import lru_cache

_PARAMETER = re.compile(r"_([A-Z]+)([^_]*(?:_\d+)*)")
_MIN_SHARED = 0.75  # or a name that was cut short would fit many kernels


def is_same_kernel(name: str, other: str) -> bool:
    """Says whether two names mean one kernel.

    They do if they are for one type of GEMM, and agree in every parameter that both list.
    """
    if name == other:
        return True
    if name.partition("_MT")[0] != other.partition("_MT")[0]:
        return False
    ours, theirs = _parse(name), _parse(other)
    shared = ours.keys() & theirs.keys()
    return len(shared) >= _MIN_SHARED * max(len(ours), len(theirs), 1) and all(
        ours[key] == theirs[key] for key in shared
    )


@lru_cache(maxsize=1 << 13)
def _parse(name: str) -> dict[str, list[str]]:
    """Returns the values of each parameter that a name lists, from its macro tile onwards."""
    _, tile, rest = name.partition("_MT")
    parameters = defaultdict(list)
    for key, value in _PARAMETER.findall(tile + rest):
        parameters[key].append(value)
    return parameters
