"""Becomes `aiter/__init__.py`, with only the names that `aiter.tuned_gemm` uses."""

import logging

from .jit import core  # noqa: F401  (first, since it puts its own modules on sys.path)
from .ops.recorders import *  # noqa: F403
from .utility import dtypes  # noqa: F401

logger = logging.getLogger("aiter")
