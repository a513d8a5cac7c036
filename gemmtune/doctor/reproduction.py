"""Runs one quarantined solution again, alone in one worker."""

from contextlib import closing
from dataclasses import replace

from gemmtune.errors import UnusableDeviceError
from gemmtune.fleet.processes.pool import Pool, scratch_folder
from gemmtune.gemm import Identity
from gemmtune.ipc.messages import Death, Postponed, Quarantine, Ready, Report, Settings, Trial
from gemmtune.journal.known_faults import build_of
from gemmtune.journal.records import Cause, Failed, Quarantined
from gemmtune.journal.store import describe_difference
from gemmtune.supervisor.faults.verdict import is_nobodys_fault


def reproduce(
    entry: Quarantined, recorded: Identity, quarantined: frozenset[str], settings: Settings
) -> Death:
    if settings.backend == "auto":
        settings = replace(settings, backend=recorded.backend)
    with scratch_folder() as logs, closing(Pool(settings, logs)) as pool:
        found = pool.list_devices()
        # The same card where it is visible, since a fault may be the card's own.
        was = entry.device
        device = max(found.devices, key=lambda d: (d.gfx == was.gfx, d.address == was.address))
        pool.keeps_spare = False
        pool.start(device)
        ready = _next_event(pool)
        if not isinstance(ready, Ready):
            raise UnusableDeviceError(f"no worker could open {device} ({ready})")
        if difference := describe_difference(build_of(recorded), build_of(ready.identity)):
            raise UnusableDeviceError(
                f"{entry.id} faulted on another architecture or library build ({difference}), and "
                f"solution {entry.solution.index} means something else here. "
                "Run this where it faulted, or name that build with --library."
            )
        flaw = entry.message if entry.cause is Cause.SPOILS else None
        pool.send(device, Quarantine(quarantined))
        pool.send(device, Trial(entry.shape, entry.solution, flaw, (), entry.setup, is_rerun=True))
        ending = _next_event(pool)
    if isinstance(ending, Failed | Postponed):
        raise UnusableDeviceError(f"{entry.id} cannot be run again: {ending.reason}")
    assert isinstance(ending, Death)
    is_about_it = ending.solution == entry.solution and not is_nobodys_fault(ending)
    if not is_about_it and ending.cause is not Cause.RERUN_SURVIVED:
        raise UnusableDeviceError(f"the worker ended for another reason ({ending}); try again")
    return ending


def _next_event(pool: Pool) -> Report | Death:
    """A worker says one thing for each order, so none is passed over."""
    while not (events := pool.events()):
        pass
    return events[-1][1]
