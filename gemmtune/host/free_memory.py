"""How much memory this process and its children can count on."""

import re
from collections.abc import Iterator
from pathlib import Path

from gemmtune.host.tenants import read


def free_memory_bytes(proc: Path = Path("/proc"), sys: Path = Path("/sys")) -> int:
    """What the machine has available, or a container's or job's limit if that is less."""
    available = re.search(r"^MemAvailable:\s*(\d+) kB", read(proc / "meminfo"), re.MULTILINE)
    limits = (int(text) for text in map(read, _limit_files(proc, sys)) if text.isdecimal())
    return min([int(available[1]) << 10 if available else 0, *limits])


def _limit_files(proc: Path, sys: Path) -> Iterator[Path]:
    """Of both versions of cgroups. Slurm sets its limit some levels above the process."""
    groups = re.findall(r"^\d+:(memory|):/(.*)", read(proc / "self/cgroup"), re.MULTILINE)
    for controller, group in groups:
        name = "memory.limit_in_bytes" if controller else "memory.max"
        for level in (Path(group), *Path(group).parents):
            yield sys / "fs/cgroup" / controller / level / name
