"""A real Ray cluster whose nodes all lie on this machine, and reach no other."""

import socket
import sys
from pathlib import Path

from gemmtune.supervisor.cluster.connection import loopback_environment
from tests.support import Gpus, Project, Run


class Nodes:
    """The project ends them. `folder` needs a short path, since Ray puts sockets there."""

    def __init__(self, project: Project, folder: Path) -> None:
        self._project, self._head = project, None
        with socket.create_server(("127.0.0.1", 0)) as unused:
            self._port = unused.getsockname()[1]
        self.address = f"127.0.0.1:{self._port}"
        self.env = loopback_environment(folder) | {
            "RAY_TMPDIR": str(folder),
            "RAY_health_check_period_ms": "500",  # notices a killed node sooner
            "RAY_memory_monitor_refresh_ms": "0",  # other tests' memory is not ours to free
        }

    def add(self, name: str, on: Gpus, gpus: int, cpus: int = 0, **env: str) -> Run:
        """The first is the head."""
        head = ("--head", f"--port={self._port}", "--include-dashboard=false", "--no-monitor")
        node = self._project.spawn(
            *(sys.executable, "-u", "-m", "ray.scripts.scripts", "start", "--block"),
            *([f"--address={self.address}"] if self._head else head),
            *("--node-ip-address=127.0.0.1", f"--node-name={name}", "--disable-usage-stats"),
            *(f"--num-gpus={gpus}", f"--num-cpus={cpus}", '--resources={"TPU": 0}'),
            *("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"),
            *(f"--object-store-memory={80 << 20}", "--include-log-monitor=false"),
            on=on,
            env=self.env | env,
        )
        node.wait_until(lambda: "Ray runtime started" in node.stdout)
        self._head = self._head or node
        return node
