"""This module wraps the calls that HIP and CUDA share."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_char_p, c_int, c_size_t, c_uint, c_ulonglong, c_void_p

from gemmtune.backends.gpu.native import Constants, Functions, Signatures
from gemmtune.backends.protocol import DeviceError, OutOfMemoryError

SIGNATURES: Signatures = {
    "GetErrorName": (c_char_p, c_int),
    "GetErrorString": (c_char_p, c_int),
    "GetLastError": (c_int,),
    "GetDeviceCount": (c_int, c_void_p),
    "DeviceGetAttribute": (c_int, c_void_p, c_int, c_int),
    "DeviceGetPCIBusId": (c_int, c_void_p, c_int, c_int),
    "MemGetInfo": (c_int, c_void_p, c_void_p),
    "Malloc": (c_int, c_void_p, c_size_t),
    "HostAlloc": (c_int, c_void_p, c_size_t, c_uint),
    "Free": (c_int, c_void_p),
    "MemcpyAsync": (c_int, c_void_p, c_void_p, c_size_t, c_int, c_void_p),
    "MemsetAsync": (c_int, c_void_p, c_int, c_size_t, c_void_p),
    "StreamCreateWithFlags": (c_int, c_void_p, c_uint),
    "StreamDestroy": (c_int, c_void_p),
    "StreamSynchronize": (c_int, c_void_p),
    "EventCreateWithFlags": (c_int, c_void_p, c_uint),
    "EventRecord": (c_int, c_void_p, c_void_p),
    "EventQuery": (c_int, c_void_p),
    "EventElapsedTime": (c_int, c_void_p, c_void_p, c_void_p),
    "StreamBeginCapture": (c_int, c_void_p, c_int),
    "StreamEndCapture": (c_int, c_void_p, c_void_p),
    "GraphInstantiateWithFlags": (c_int, c_void_p, c_void_p, c_ulonglong),
    "GraphUpload": (c_int, c_void_p, c_void_p),
    "GraphLaunch": (c_int, c_void_p, c_void_p),
    "GraphDestroy": (c_int, c_void_p),
    "GraphExecDestroy": (c_int, c_void_p),
}


class Runtime:
    """This class asks the runtime about devices, without creating a context on any."""

    def __init__(self, library: ctypes.CDLL, prefix: str, constants: Constants) -> None:
        self.call = Functions(library, prefix, SIGNATURES)
        self.constants = constants

    def check(self, status: int) -> None:
        """Raises OutOfMemoryError or DeviceError unless the status means success."""
        if status == 0:
            return
        name, text = self.call.GetErrorName(status), self.call.GetErrorString(status)
        message = f"{name.decode()}: {text.decode()}"
        if status == self.constants["ErrorMemoryAllocation"]:
            self.call.GetLastError()
            raise OutOfMemoryError(message)
        raise DeviceError(message)

    def device_count(self) -> int:
        count = c_int()
        self.check(self.call.GetDeviceCount(byref(count)))
        return count.value

    def attribute(self, name: str, device_number: int) -> int:
        value = c_int()
        self.check(self.call.DeviceGetAttribute(byref(value), self.constants[name], device_number))
        return value.value

    def pci_address(self, device_number: int) -> str:
        text = ctypes.create_string_buffer(64)
        self.check(self.call.DeviceGetPCIBusId(text, len(text), device_number))
        return text.value.decode().lower()


class Stream:
    """This class handles memory, copies, events and graphs, on one stream of the visible device."""

    def __init__(self, runtime: Runtime) -> None:
        self._call, self._check, self._constants = runtime.call, runtime.check, runtime.constants
        self.handle = c_void_p()
        self.renew()

    def renew(self) -> None:
        """Replaces the stream with a new one, and changes `handle` in place.

        On HIP 6.2, a stream whose capture failed stays invalid.
        """
        if self.handle:
            self._call.StreamDestroy(self.handle)
        flags = self._constants["StreamNonBlocking"]
        self._check(self._call.StreamCreateWithFlags(byref(self.handle), flags))

    def synchronize(self) -> None:
        self._check(self._call.StreamSynchronize(self.handle))

    def forget_error(self) -> None:
        """Clears a passing error, and raises one that sticks."""
        self._call.GetLastError()
        self.synchronize()

    def free_bytes(self) -> int:
        free, total = c_size_t(), c_size_t()
        self._check(self._call.MemGetInfo(byref(free), byref(total)))
        return free.value

    def allocate(self, size_bytes: int) -> int:
        address = c_void_p()
        self._check(self._call.Malloc(byref(address), size_bytes))
        return address.value or 0

    def allocate_pinned(self, size_bytes: int) -> int:
        address = c_void_p()
        self._check(self._call.HostAlloc(byref(address), size_bytes, 0))
        return address.value or 0

    def free(self, address: int) -> None:
        self._check(self._call.Free(address))

    def copy(self, target: int, source: int, size_bytes: int) -> None:
        """Starts a copy within the device, or to or from the host.

        The caller must synchronise before touching either end.
        """
        kind = self._constants["MemcpyDefault"]
        self._check(self._call.MemcpyAsync(target, source, size_bytes, kind, self.handle))

    def fill(self, address: int, byte: int, size_bytes: int) -> None:
        self._check(self._call.MemsetAsync(address, byte, size_bytes, self.handle))

    def create_event(self) -> c_void_p:
        # HIP's default events flush the caches, which the interval would include.
        flags = self._constants.get("EventDisableSystemFence", 0)
        event = c_void_p()
        self._check(self._call.EventCreateWithFlags(byref(event), flags))
        return event

    def record(self, event: c_void_p) -> None:
        self._check(self._call.EventRecord(event, self.handle))

    def has_reached(self, event: c_void_p) -> bool:
        """Says, without waiting, whether the stream has got as far as a recorded event."""
        status = self._call.EventQuery(event)
        if status == self._constants["ErrorNotReady"]:
            self._call.GetLastError()  # or the library might take it for its own
            return False
        self._check(status)
        return True

    def elapsed_us(self, start: c_void_p, stop: c_void_p) -> float:
        elapsed_ms = ctypes.c_float()
        self._check(self._call.EventElapsedTime(byref(elapsed_ms), start, stop))
        return elapsed_ms.value * 1e3

    def capture(self, work: Callable[[], None]) -> c_void_p:
        """Returns a graph of what `work` enqueues, ready to launch."""
        graph, executable = c_void_p(), c_void_p()
        mode = self._constants["StreamCaptureModeThreadLocal"]
        self._check(self._call.StreamBeginCapture(self.handle, mode))
        try:
            try:
                work()
            finally:
                status = self._call.StreamEndCapture(self.handle, byref(graph))
            self._check(status)
            self._check(self._call.GraphInstantiateWithFlags(byref(executable), graph, 0))
        finally:
            if graph:
                self._call.GraphDestroy(graph)
        self._check(self._call.GraphUpload(executable, self.handle))
        return executable

    def launch_graph(self, graph: c_void_p) -> None:
        self._check(self._call.GraphLaunch(graph, self.handle))

    def destroy_graph(self, graph: c_void_p) -> None:
        self._check(self._call.GraphExecDestroy(graph))
