"""Joins a running Ray cluster, or starts one on this machine that talks to no other."""

import logging
import os
import signal
import site
import socket
import tempfile
import threading
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from gemmtune.backends.masks import hip_mask_for_ray
from gemmtune.errors import InputError, UnusableDeviceError
from gemmtune.fleet.processes.environment import changed_environment
from gemmtune.fleet.processes.pool import visible_devices
from gemmtune.fleet.protocol import Notice
from gemmtune.ipc.messages import Settings

_ANSWER_DEADLINE_S = 10
_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")
_OBJECT_STORE_BYTES = 80 << 20  # near Ray's minimum; our messages are too small to go there


@contextmanager
def connected(address: str, settings: Settings, logs: Path, notice: Notice) -> Iterator[Settings]:
    """Connects to Ray for a block, and yields the settings that the workers are to use.

    If the cluster is our own, they name the backend that was found.
    """
    if find_spec("ray") is None:
        raise InputError("--ray needs Ray, on every node: pip install 'ray>=2.55.1'")
    with changed_environment(hip_mask_for_ray(os.environ)):
        import ray
        from ray._private.services import find_bootstrap_address

        if ray.is_initialized():  # by the program that calls us, which will also end it
            yield settings
            return
        if address == "auto":
            # Ray's own "auto" would also take any other user's private cluster that it finds.
            named = os.environ.get("RAY_ADDRESS", "")
            address = (
                named if named not in ("", "auto") else find_bootstrap_address(None) or "local"
            )
        with tempfile.TemporaryDirectory(prefix="gemmtune-", ignore_cleanup_errors=True) as home:
            try:
                if address == "local":
                    settings = _start_local(Path(home), settings, logs, notice)
                else:
                    _join(address)
                yield settings
            finally:
                ray.shutdown()


def loopback_environment(home: Path) -> dict[str, str]:
    """Returns variables under which Ray reaches no other machine. `home` is an empty folder."""
    # Even with its dashboard and usage reports off, a head asks three clouds' metadata servers
    # where it is, unless it finds this file.
    (home / "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": str(home),
        # These two would move with the home.
        "PYTHONUSERBASE": site.getuserbase(),
        "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
        "RAY_USAGE_STATS_ENABLED": "0",
        "RAY_USAGE_STATS_REPORT_URL": "",  # or `ray start` reports that reports are off
        # Despite its name: on any system, use loopback and seek no route to a public address.
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    }


def _join(address: str) -> None:
    """Connects to the running cluster at HOST:PORT, or fails soon if nothing answers there."""
    host, _, port = address.rpartition(":")
    host = host.strip("[]")
    if not host or "/" in host or not (port.isdecimal() and 0 < int(port) < 1 << 16):
        raise InputError(f'--ray: "{address}" is not HOST:PORT, as `ray start --head` prints it')
    try:
        # Ray itself would go on trying for many minutes.
        socket.create_connection((host, int(port)), _ANSWER_DEADLINE_S).close()
    except (OSError, UnicodeError) as error:
        raise UnusableDeviceError(
            f"no Ray cluster answers at {address} ({error}). Start one with `ray start --head`, "
            "or give `--ray local` for one on this machine alone."
        ) from None
    _init(address, is_loopback=host in _LOOPBACK_HOSTS)


def _start_local(home: Path, settings: Settings, logs: Path, notice: Notice) -> Settings:
    """Starts a cluster of this machine's devices, and returns the settings with their backend."""
    # We count the GPUs ourselves, since Ray sees none without the vendor's management library.
    found = visible_devices(settings, logs)
    count, is_cpu = len(found.devices), found.backend == "cpu"
    notice(f"Starting a Ray cluster on this machine's {'CPU' if is_cpu else 'GPUs'}.")
    with changed_environment(loopback_environment(home)):
        _init(
            "local",
            is_loopback=True,
            num_cpus=count if is_cpu else 0,
            num_gpus=0 if is_cpu else count,
            resources={"TPU": 0},  # on finding one, Ray would ask a metadata server about it
            include_dashboard=False,
            object_store_memory=_OBJECT_STORE_BYTES,
        )
    return replace(settings, backend=found.backend)


def _init(address: str, is_loopback: bool, **options: Any) -> None:
    """Calls `ray.init` quietly, and keeps our own handler of SIGTERM."""
    import ray
    from ray._private import ray_constants

    if is_loopback:  # as in `loopback_environment`, for this process, which has imported Ray
        ray_constants.ENABLE_RAY_CLUSTER = False
    on_termination = signal.getsignal(signal.SIGTERM)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore", FutureWarning)
            ray.init(address, logging_level=logging.ERROR, log_to_driver=False, **options)
    except Exception as error:  # Ray raises many kinds, the plain one among them
        raise UnusableDeviceError(
            f"Ray could not use the cluster at {address}: {error.__cause__ or error}\n"
            "Run gemmtune on one of its nodes, with the same Python and Ray."
        ) from None
    finally:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, on_termination)  # Ray's would exit in mid-step
