"""What /proc/PID/stat says of a process."""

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
