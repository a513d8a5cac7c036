"""Says where a fault's address lay, from the runtime's message and the setup of the launch."""

import re

from gemmtune.gemm import Buffer, LaunchSetup

ADDRESS = re.compile(r"(?:on address|faulting addr:) (0x[0-9a-fA-F]+|\(nil\))")
_KERNEL = re.compile(r"kernel: ([^\s\]]+)")
_NODE = re.compile(r"node-(\d+)")
_LINE_BYTES = 4 << 30
_NEAR_LINE_BYTES = 128 << 10
_NEAR_BUFFER_BYTES = 64 << 20


def fault_address(message: str) -> int | None:
    """Returns the address that a fault's message gives, if it gives one."""
    found = ADDRESS.search(message)
    if found is None:
        return None
    return 0 if found[1] == "(nil)" else int(found[1], 16)


def named_kernel(message: str) -> str | None:
    """Returns the kernel that a fault's message names, as those of newer HIP do."""
    found = _KERNEL.search(message)
    return found[1] if found else None


def topology_node(message: str) -> int | None:
    """Returns ROCr's number for the GPU in a fault's message.

    It is no device index: it counts CPUs too, and containers renumber it.
    """
    found = _NODE.search(message)
    return int(found[1]) if found else None


def explain(message: str, setup: LaunchSetup | None) -> str | None:
    """Describes where a fault's address lay among the buffers, or returns None if it has none.

    ROCr rounds an address down to its page, so distances may be up to 4 KiB too small.
    """
    address = fault_address(message)
    if address is None:
        return None
    if address == 0:
        return "the address is null"
    facts = []
    buffers = setup.buffers if setup else ()
    nearest = min(buffers, key=lambda buffer: _distance(address, buffer), default=None)
    above_line_bytes = address % _LINE_BYTES
    is_at_line = above_line_bytes < _NEAR_LINE_BYTES
    if nearest and (_distance(address, nearest) < _NEAR_BUFFER_BYTES or not is_at_line):
        facts.append(_relative_to(address, nearest))
    if is_at_line:
        # A lost carry moves an address by 4 GiB, and no further.
        is_in_reach = nearest is not None and _distance(address, nearest) <= _LINE_BYTES
        hint = ", which suggests 32-bit address arithmetic" if is_in_reach else ""
        facts.append(f"{above_line_bytes} bytes above a 4 GiB line{hint}")
    return f"{address:#x} lies " + (", and ".join(facts) or "in no known buffer")


def _distance(address: int, buffer: Buffer) -> int:
    """Returns how many bytes an address lies outside a buffer, which is 0 inside it."""
    return max(0, buffer.address - address, address - (buffer.address + buffer.size_bytes - 1))


def _relative_to(address: int, buffer: Buffer) -> str:
    offset_bytes = address - buffer.address
    if offset_bytes < 0:
        return f"{-offset_bytes} bytes before the start of {buffer.name}"
    if offset_bytes >= buffer.size_bytes:
        return f"{offset_bytes - buffer.size_bytes} bytes past the end of {buffer.name}"
    return f"inside {buffer.name}, {offset_bytes} bytes from its start"
