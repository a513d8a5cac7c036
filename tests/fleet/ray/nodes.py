"""A real Ray cluster whose nodes all lie on this machine, and reach no other."""

import secrets
import socket
import sys
from pathlib import Path

from gemmtune.fleet.ray.connection import loopback_environment
from tests.support import Gpus, Project, Run


class Nodes:
    """The project ends them. `folder` needs a short path, since Ray puts sockets there."""

    def __init__(self, project: Project, folder: Path) -> None:
        self._project = project
        with socket.create_server(("127.0.0.1", 0)) as unused:
            self._port = unused.getsockname()[1]
        self.address = f"127.0.0.1:{self._port}"
        self.env = loopback_environment(folder) | {
            "RAY_TMPDIR": str(folder),
            "RAY_AUTH_MODE": "token",
            "RAY_AUTH_TOKEN": secrets.token_hex(),
            "RAY_health_check_period_ms": "500",  # notices a killed node sooner
            "RAY_memory_monitor_refresh_ms": "0",  # other tests' memory is not ours to free
        }

    def start_head(self, name: str, on: Gpus, gpus: int, cpus: int) -> Run:
        return self._start(
            *("ray.scripts.scripts", "start", "--block", "--head", f"--port={self._port}"),
            *("--node-ip-address=127.0.0.1", f"--node-name={name}", "--disable-usage-stats"),
            *(f"--num-gpus={gpus}", f"--num-cpus={cpus}", '--resources={"TPU": 0}'),
            *("--min-worker-port=0", "--max-worker-port=0", "--dashboard-agent-listen-port=0"),
            *("--include-dashboard=false", "--include-log-monitor=false", "--no-monitor"),
            f"--object-store-memory={80 << 20}",
            on=on,
        )

    def add(self, name: str, on: Gpus, gpus: int, **env: str) -> Run:
        return self._start(f"{__package__}.member", self.address, name, gpus, on=on, **env)

    def _start(self, *module_and_arguments: object, on: Gpus, **env: str) -> Run:
        command = sys.executable, "-u", "-m", *module_and_arguments
        node = self._project.spawn(*command, on=on, env=self.env | env)
        node.wait_until(lambda: "Ray runtime started" in node.stdout)
        return node
