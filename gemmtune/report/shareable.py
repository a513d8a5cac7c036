"""This prepares text that leaves the machine: it adds versions, and removes what is private."""

import os
import platform
import re
import socket
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from gemmtune import __version__

_HOMES = r"/(?:home|Users)/[^/\s:\"]+|/root"


def versions() -> dict[str, str]:
    """Returns the versions that the reader of a bug report needs, as far as they are found."""
    found = {"gemmtune": __version__, "Python": platform.python_version()}
    with suppress(PackageNotFoundError):
        found["torch"] = version("torch")
    found["Linux"] = platform.release()
    files = {
        "ROCm (system)": Path(os.environ.get("ROCM_PATH", "/opt/rocm"), ".info/version"),
        "amdgpu": Path("/sys/module/amdgpu/version"),
        "nvidia": Path("/sys/module/nvidia/version"),
    }
    for name, path in files.items():
        with suppress(OSError):
            found[name] = path.read_text(errors="replace").strip()
    return found


def anonymous(text: str) -> str:
    """Returns the text without this host's name and anybody's home folder."""
    home = os.path.expanduser("~").rstrip("/")  # noqa: PTH111  (it cannot raise)
    homes = f"{re.escape(home)}|{_HOMES}" if home.startswith("/") else _HOMES
    text = re.sub(rf"(?<![\w./-])(?:{homes})(?![\w.-])", "~", text)
    host = socket.gethostname()
    for name in (host, host.partition(".")[0]):
        if name:
            text = re.sub(rf"(?<![\w-]){re.escape(name)}(?![\w-])", "HOST", text)
    return text
