"""A parallel hipBLASLt GEMM autotuner that crashes cannot stop."""

from typing import TYPE_CHECKING

from gemmtune.errors import GemmtuneError

if TYPE_CHECKING:
    from gemmtune.api import tune

__all__ = ["GemmtuneError", "__version__", "tune"]
__version__ = "0.2.0"


def __getattr__(name: str) -> object:
    """Every command and every worker imports this package, and none of them needs pandas."""
    if name != "tune":
        raise AttributeError(f"module 'gemmtune' has no attribute {name!r}")
    from gemmtune.api import tune

    return tune
