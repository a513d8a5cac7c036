"""How long the copy must be that holds the stream while a sample is submitted."""

# About 20 to 600 us over PCIe.
MIN_BYTES, MAX_BYTES = 1 << 20, 16 << 20
_GROWTH, _SAFE_FACTOR = 1.25, 4
# Against that growth, the host is late for one glance in twelve, and one batch in 45.
GLANCE_DECAY, BATCH_DECAY = 0.98, 0.995


class StreamBlocker:
    """Every sample waits for it, so it follows the host's usual pace and not its worst."""

    def __init__(self, decay: float) -> None:
        self._decay, self._usual_bytes = decay, 2.0 * MIN_BYTES

    def size_bytes(self, must_last: bool) -> int:
        size_bytes = min(MAX_BYTES, self._usual_bytes * (_SAFE_FACTOR if must_last else 1))
        return int(size_bytes) >> 12 << 12

    def shorten(self) -> None:
        self._usual_bytes = max(MIN_BYTES, self._usual_bytes * self._decay)

    def lengthen(self) -> None:
        self._usual_bytes = min(MAX_BYTES, self._usual_bytes * _GROWTH)
