"""What /proc and /sys say of processes, free memory and the boot."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class ProcessStatus:
    state: str
    parent: int
    birth: str  # tells the process from a later one with its pid

    @property
    def is_stopped(self) -> bool:
        return self.state in ("T", "t")

    @property
    def is_zombie(self) -> bool:
        return self.state == "Z"


def process_status(pid: int, proc: Path = Path("/proc")) -> ProcessStatus | None:
    """None if it has gone, or is hidden from us."""
    try:
        # The process chooses its name, which may hold brackets, spaces and any bytes.
        fields = (proc / f"{pid}/stat").read_bytes().rpartition(b")")[2].decode().split()
        return ProcessStatus(fields[0], int(fields[1]), fields[19])
    except (OSError, IndexError):
        return None


def read_text(path: Path) -> str:
    """Empty if it is absent, forbidden or gone with its process."""
    try:
        return path.read_text(errors="replace").strip()
    except OSError:
        return ""


def free_memory_bytes(proc: Path = Path("/proc"), sys: Path = Path("/sys")) -> int:
    """What the machine has available, or a container's or job's limit if that is less."""
    available = re.search(r"^MemAvailable:\s*(\d+) kB", read_text(proc / "meminfo"), re.MULTILINE)
    limits = (int(text) for text in map(read_text, _limit_files(proc, sys)) if text.isdecimal())
    return min([int(available[1]) << 10 if available else 0, *limits])


def _limit_files(proc: Path, sys: Path) -> Iterator[Path]:
    """Of both versions of cgroups. Slurm sets its limit some levels above the process."""
    groups = re.findall(r"^\d+:(memory|):/(.*)", read_text(proc / "self/cgroup"), re.MULTILINE)
    for controller, group in groups:
        name = "memory.limit_in_bytes" if controller else "memory.max"
        for level in (Path(group), *Path(group).parents):
            yield sys / "fs/cgroup" / controller / level / name


def boot_id() -> str:
    return read_text(Path("/proc/sys/kernel/random/boot_id"))
