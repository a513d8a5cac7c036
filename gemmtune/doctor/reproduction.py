"""This runs one quarantined solution again, alone in one worker."""

from collections.abc import Iterable
from contextlib import closing
from dataclasses import replace

from gemmtune.errors import UnusableDeviceError
from gemmtune.fleet.processes.pool import Pool
from gemmtune.fleet.processes.scratch import scratch_folder
from gemmtune.gemm import Identity
from gemmtune.ipc.messages import Death, Postponed, Ready, Report, Settings
from gemmtune.journal.codes import Cause
from gemmtune.journal.known_faults import build_of
from gemmtune.journal.records import Failed, Quarantined
from gemmtune.journal.store import describe_difference
from gemmtune.supervisor.faults.assignment import RETRIAL_LAUNCHES
from gemmtune.supervisor.faults.deaths import NOBODYS_FAULT
from gemmtune.verdicts import Verdicts
from gemmtune.worker.jobs.retrial import Retrial


def reproduce(
    entry: Quarantined, recorded: Identity, quarantine: Iterable[Quarantined], settings: Settings
) -> Death | None:
    """Gives the entry's solution a retrial, and returns how its worker died, if it did."""
    if settings.backend == "auto":
        settings = replace(settings, backend=recorded.backend)
    with scratch_folder() as logs, closing(Pool(settings, logs)) as pool:
        found = pool.list_devices()
        # It takes the same card if that is visible, since a fault may be the card's own.
        was = entry.device
        device = max(found.devices, key=lambda d: (d.gfx == was.gfx, d.address == was.address))
        pool.keeps_spare = False
        pool.start(device)
        ready = _next_event(pool)
        if not isinstance(ready, Ready):
            raise UnusableDeviceError(f"no worker could open {device} ({ready})")
        if difference := describe_difference(build_of(recorded), build_of(ready.identity)):
            raise UnusableDeviceError(
                f"{entry.id} failed on another architecture or library build ({difference}), and "
                f"solution {entry.solution.index} means something else here. "
                "Run this where it failed, or name that build with --library."
            )
        pool.send(device, Verdicts({each.id: (each.verdict,) for each in quarantine}))
        retrial = Retrial(
            entry.shape,
            entry.solution,
            entry.setup,
            launches=RETRIAL_LAUNCHES,
            spoils=entry.cause is Cause.SPOILS,
        )
        pool.send(device, retrial)
        ending = _next_event(pool)
    if isinstance(ending, Failed | Postponed):
        raise UnusableDeviceError(f"{entry.id} cannot be run again: {ending.reason}")
    if not isinstance(ending, Death):
        return None
    if ending.cause in NOBODYS_FAULT or not ending.was_in(entry.solution):
        raise UnusableDeviceError(f"the worker ended for another reason ({ending}); try again")
    return ending


def _next_event(pool: Pool) -> Report | Death:
    """Waits for the worker's answer. It gives one for each order, so none is passed over."""
    while not (events := pool.events()):
        pass
    return events[-1][1]
