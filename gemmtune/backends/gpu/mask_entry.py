"""This module reads a device mask such as "4,6" the way that HIP and CUDA do."""


def mask_entry(mask: str | None, position: int) -> str:
    """Returns the number or UUID by which a mask names the visible device at `position`.

    With no mask every device is visible. A device that is listed twice counts once.
    """
    if mask is None:
        return str(position)
    distinct_entries = list(dict.fromkeys(entry.strip() for entry in mask.split(",")))
    return distinct_entries[position]
