"""This module sizes the stream blocker, a copy that holds the stream while a sample is sent."""

# These take about 20 to 600 us over PCIe.
MIN_BYTES, MAX_BYTES = 1 << 20, 16 << 20
_PAGE_BYTES = 4096
_GROWTH, _SAFE_FACTOR = 1.25, 4
# Against that growth, the host is late for one single launch in twelve, and one batch in 45.
SINGLE_LAUNCH_DECAY, BATCH_DECAY = 0.98, 0.995


class StreamBlocker:
    """This class adapts the size of the blocking copy to how long the host takes to submit work.

    Every sample waits for the copy, so it follows the host's usual pace and not its worst.
    """

    def __init__(self, decay: float) -> None:
        self._decay, self._usual_bytes = decay, 2.0 * MIN_BYTES

    def size_bytes(self, must_last: bool) -> int:
        """Returns the next copy's size in whole pages, which is larger if it must not end early."""
        size_bytes = min(MAX_BYTES, self._usual_bytes * (_SAFE_FACTOR if must_last else 1))
        return int(size_bytes) // _PAGE_BYTES * _PAGE_BYTES

    def shorten(self) -> None:
        """Shrinks the copy a little, after the host was in time."""
        self._usual_bytes = max(MIN_BYTES, self._usual_bytes * self._decay)

    def lengthen(self) -> None:
        """Enlarges the copy, after the host was late."""
        self._usual_bytes = min(MAX_BYTES, self._usual_bytes * _GROWTH)
