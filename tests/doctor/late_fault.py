"""Run on the stand-in: prints what the self-test says of a fault after a sound launch."""

import sys
from pathlib import Path

from gemmtune.doctor import probe
from gemmtune.doctor.gpu_checks import visit
from gemmtune.doctor.self_test import staged_fault_finding
from gemmtune.fleet.processes.pool import visible_devices
from gemmtune.ipc.messages import Settings


def launch_once(link, in_flight, settings):
    probe.launch_and_await_fault(*probe._open(link.next_order(), link, in_flight, settings))


if __name__ == "__main__":
    logs = Path(sys.argv[1])
    found = visible_devices(Settings(), logs)
    (death,) = visit(launch_once, found.backend, found.devices, Settings(), logs).values()
    print(staged_fault_finding("it", death).text)
