"""gemmtune is a parallel hipBLASLt GEMM autotuner that crashes cannot stop."""

from typing import TYPE_CHECKING

from gemmtune.errors import GemmtuneError

if TYPE_CHECKING:
    from gemmtune.api import tune

__all__ = ["GemmtuneError", "__version__", "tune"]
__version__ = "0.2.0"


def __getattr__(name: str) -> object:
    """Imports `tune` on first use, so that commands and workers need not import pandas."""
    if name != "tune":
        raise AttributeError(f"module 'gemmtune' has no attribute {name!r}")
    from gemmtune.api import tune

    return tune
