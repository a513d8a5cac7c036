"""What the doctor's child processes do. Its parent imports this, so torch is imported late."""

from __future__ import annotations

from typing import TYPE_CHECKING

from gemmtune.backends.discovery import open_backend
from gemmtune.backends.native import loaded_paths
from gemmtune.errors import UnusableDeviceError
from gemmtune.gemm import DType, Placement, Shape
from gemmtune.worker.flight import Flight
from gemmtune.worker.isolation import mask_to
from gemmtune.worker.link import Link
from gemmtune.worker.messages import Open, Probed, Settings

if TYPE_CHECKING:
    from gemmtune.worker.rig import Rig

TINY = Shape(16, 64, 128, DType.FP16, DType.FP16)  # every supported GPU has fp16 kernels
_LIBRARIES = {"hipblaslt": "libhipblaslt", "cublaslt": "libcublasLt"}


def probe(link: Link, flight: Flight, settings: Settings) -> None:
    """One GEMM in plain memory, and one in mapped memory."""
    import torch

    order = link.next_order()
    assert isinstance(order, Open)
    stem = _LIBRARIES.get(order.backend, "libtorch_cpu")
    of_torch = loaded_paths(stem)
    rig, default = _open(order, link, flight, settings)
    flaw, why_no_mapping = rig.flaw(default), rig.problem.why_no_mapping()
    if not flaw and not why_no_mapping:
        flaw = rig.flaw(default, Placement.ACROSS_LINE)
    rig.time(default, 2)  # which shows whether graphs work
    backend = rig.station.backend
    in_use = settings.library or loaded_paths(stem)[0]
    link.send(
        Probed(
            library=str(in_use.resolve()),
            library_version=backend.library_version,
            library_fingerprint=backend.library_fingerprint,
            torch_version=str(torch.__version__),
            torch_library=str(of_torch[0].resolve()) if of_torch else None,
            hip_runtimes=tuple(map(str, loaded_paths("libamdhip64"))),
            solutions=len(rig.problem.space),
            timing_method=backend.timing_method,
            flaw=flaw,
            why_no_mapping=why_no_mapping,
        )
    )


def overreach(link: Link, flight: Flight, settings: Settings) -> None:
    """Makes a sound kernel read an unmapped page. Returning means that nothing noticed."""
    from gemmtune.backends.engine import GpuBackend
    from gemmtune.doctor.overreaching import OverreachingProblem

    order = link.next_order()
    assert isinstance(order, Open)
    rig, default = _open(order, link, flight, settings)
    assert isinstance(rig.station.backend, GpuBackend)
    rig.problem = OverreachingProblem(rig.station.backend, TINY)
    rig.load()
    rig.flaw(default, Placement.PAGE_END)


def _open(order: Open, link: Link, flight: Flight, settings: Settings) -> tuple[Rig, int]:
    from gemmtune.worker.rig import Ledger, Rig, Station

    mask_to(order.backend, order.device)
    backend = open_backend(order.backend, order.device, settings.library)
    rig = Rig(Station(backend, order.device, link, flight, settings), Ledger(TINY))
    if not rig.problem.suggested:
        raise UnusableDeviceError(f"the library has no kernel for {TINY} on {order.device.gfx}")
    rig.load()
    return rig, rig.problem.suggested[0]
