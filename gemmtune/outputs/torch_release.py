"""What depends on the release of the torch that will run the solutions."""

import re

from gemmtune.journal.state import State
from gemmtune.outcomes import LEAN_WORKSPACE_LIMITS_BYTES, TorchBuild


def latest_build(state: State) -> TorchBuild | None:
    return next((row.torch for row in reversed(state.results.values()) if row.torch), None)


def release(build: TorchBuild) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", build.version)[:2]))


def workspace_limit_bytes(build: TorchBuild | None) -> int:
    """A solution must need less than this. An unknown torch is taken for a recent one."""
    recent_bytes, older_bytes = LEAN_WORKSPACE_LIMITS_BYTES
    return older_bytes if build and release(build) < (2, 6) else recent_bytes
