"""Times launches on the device, with the host's gaps kept out where the runtime allows."""

import time
from collections.abc import Callable
from ctypes import c_void_p

from gemmtune.backends.protocol import DeviceError, RefusedLaunchError
from gemmtune.backends.runtime import Stream

_LEAD_IN_STEPS = 40


class Timer:
    """A batch is a graph that runs once, so its operands rotate like those of plain launches.

    Events stay outside the graph, as HIP demands. A lead-in of tiny fills keeps the device busy
    while the host submits the batch, so that the interval does not include the submission.
    """

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._start, self._stop = stream.create_event(), stream.create_event()
        self._scratch = stream.allocate(256)
        self._lead_in: c_void_p | None = None
        self._graph: c_void_p | None = None
        self._launches = 1
        self._delay_us = self._lead_in_us = 0.0
        self.uses_graphs = True

    def start_glance(self, launch: Callable[[], None]) -> None:
        began = time.perf_counter()
        if self._lead_in:
            self._stream.launch_graph(self._lead_in)
        led_in = time.perf_counter()
        self._record_around(launch)
        ended = time.perf_counter()
        # A first launch may load code and outlast the lead-in. Taking off all that the host may
        # have added then leaves a lower bound.
        was_late = (ended - led_in) * 1e6 > self._lead_in_us
        self._launches = 1
        self._delay_us = (ended - began) * 1e6 - self._lead_in_us if was_late else 0.0

    def start_batch(self, launch: Callable[[], None], launches: int) -> None:
        def launch_all() -> None:
            for _ in range(launches):
                launch()

        self._launches, self._delay_us = launches, 0.0
        self._graph = graph = self._capture(launch_all) if self.uses_graphs else None
        if graph and self._lead_in:
            self._stream.launch_graph(self._lead_in)
            self._record_around(lambda: self._stream.launch_graph(graph))
        else:
            launch()
            self._record_around(launch_all)

    def finish(self) -> float:
        self._stream.synchronize()
        elapsed_us = self._stream.elapsed_us(self._start, self._stop)
        if self._graph:
            self._stream.destroy_graph(self._graph)
            self._graph = None
        return (elapsed_us - self._delay_us) / self._launches

    def _record_around(self, work: Callable[[], None]) -> None:
        self._stream.record(self._start)
        work()
        self._stream.record(self._stop)

    def _capture(self, work: Callable[[], None]) -> c_void_p | None:
        """The first capture tests the method: if it fails, this process times plain batches."""
        try:
            graph = self._stream.capture(work)
            lead_in = self._lead_in or self._stream.capture(self._idle)
        except (DeviceError, RefusedLaunchError) as error:
            self._stream.renew()
            self._stream.forget_error()
            if self._lead_in:
                raise RefusedLaunchError(f"cannot be captured in a graph: {error}") from error
            self.uses_graphs = False
            return None
        if not self._lead_in:
            # The second launch is timed, while the first hides its submission.
            self._stream.launch_graph(lead_in)
            self._record_around(lambda: self._stream.launch_graph(lead_in))
            self._stream.synchronize()
            self._lead_in = lead_in
            self._lead_in_us = max(0.0, self._stream.elapsed_us(self._start, self._stop))
        return graph

    def _idle(self) -> None:
        for _ in range(_LEAD_IN_STEPS):
            self._stream.fill(self._scratch, 0, 4)
