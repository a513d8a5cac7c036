"""This module holds the backends of one worker, and gives each call to the one that takes it."""

from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from gemmtune.backends.discovery import open_backend
from gemmtune.backends.protocol import Backend
from gemmtune.backends.registry import FURTHER_BACKENDS
from gemmtune.gemm import Device, Shape

TakesShape = Callable[[Shape], bool]


class Backends:
    """A worker keeps one of these for life, with every backend that runs on its device.

    `main` is the device's GEMM library. It gives the run its identity, and takes every call that
    no further backend takes. Each further backend is paired with a function that says which calls
    it takes. Those in `further` are open, and those in `unopened` are given as a function that
    opens them, since opening one can take seconds and most runs never need it.
    """

    def __init__(
        self,
        main: Backend,
        further: Iterable[tuple[TakesShape, Backend]] = (),
        unopened: Iterable[tuple[TakesShape, Callable[[], Backend]]] = (),
    ) -> None:
        self.main = main
        self._further = list(further)
        self._unopened = list(unopened)

    def for_shape(self, shape: Shape) -> Backend:
        """Returns the backend that takes this kind of call, and opens it on its first use."""
        for takes, backend in self._further:
            if takes(shape):
                return backend
        for position, (takes, open_further) in enumerate(self._unopened):
            if takes(shape):
                backend = open_further()
                del self._unopened[position]
                self._further.append((takes, backend))
                return backend
        return self.main


def open_backends(name: str, device: Device, library: Path | None) -> Backends:
    """Opens the main backend `name`, and lists beside it the further ones that the registry has.

    The process must already be masked to `device`.
    """
    main = open_backend(name, device, library)
    unopened = [
        (entry.takes, partial(entry.open, device, main))
        for entry in FURTHER_BACKENDS
        if name in entry.beside
    ]
    return Backends(main, unopened=unopened)
