"""The few HIP calls that the stand-in's own tests make. Import it only under the launcher."""

import ctypes
from ctypes import byref, c_float, c_size_t, c_uint, c_void_p

# Through libhipblaslt's handle, as the package does it.
library = ctypes.CDLL("libhipblaslt.so.1")
library.hipGetErrorName.restype = ctypes.c_char_p

COPY_DEFAULT = 4
NO_SYSTEM_FENCE = 0x20000000


def call(function: str, *arguments: object) -> str:
    """Return the status by name, without its prefix: "Success", "InvalidValue"."""
    name = library.hipGetErrorName(library[function](*arguments)).decode()
    return name.removeprefix("hipError").removeprefix("hip")


def must(function: str, *arguments: object) -> None:
    status = call(function, *arguments)
    assert status == "Success", f"{function}: {status}"


def create(function: str, *arguments: object) -> c_void_p:
    handle = c_void_p()
    must(function, byref(handle), *arguments)
    return handle


def allocate(size_bytes: int) -> c_void_p:
    return create("hipMalloc", c_size_t(size_bytes))


def new_stream() -> c_void_p:
    return create("hipStreamCreateWithFlags", 1)


def new_event(flags: int = NO_SYSTEM_FENCE) -> c_void_p:
    return create("hipEventCreateWithFlags", c_uint(flags))


def fill(target: c_void_p, value: int, size_bytes: int, stream: c_void_p | None = None) -> str:
    return call("hipMemsetAsync", target, value, c_size_t(size_bytes), stream)


def copy(target: object, source: object, size_bytes: int) -> str:
    return call("hipMemcpyAsync", target, source, c_size_t(size_bytes), COPY_DEFAULT, None)


def elapsed(start: c_void_p, stop: c_void_p) -> tuple[str, float]:
    time_ms = c_float()
    return call("hipEventElapsedTime", byref(time_ms), start, stop), time_ms.value * 1000


def end_capture(stream: c_void_p) -> tuple[str, c_void_p]:
    graph = c_void_p()
    return call("hipStreamEndCapture", stream, byref(graph)), graph


def replay(graph: c_void_p, stream: c_void_p) -> None:
    must("hipGraphLaunch", create("hipGraphInstantiateWithFlags", graph, c_size_t(0)), stream)


def bus_ids() -> list[str]:
    count, text = ctypes.c_int(), ctypes.create_string_buffer(16)
    assert call("hipGetDeviceCount", byref(count)) == ("Success" if count else "NoDevice")
    ids = []
    for device in range(count.value):
        must("hipDeviceGetPCIBusId", text, len(text), device)
        ids.append(text.value.decode())
    return ids


class SquareGemm:
    """An fp32 GEMM on the library's default solution. A and B are all ones, so D is all SIZE."""

    SIZE = 8
    Matrix = c_float * (SIZE * SIZE)
    BYTES = ctypes.sizeof(Matrix)

    def __init__(self, stream: c_void_p | None = None) -> None:
        self.stream = stream
        self.ones, self.d = allocate(self.BYTES), allocate(self.BYTES)
        copy(self.ones, self.Matrix(*[1] * self.SIZE**2), self.BYTES)
        self._handle = create("hipblasLtCreate")
        compute_32f, r_32f, size = 2, 0, c_size_t(self.SIZE)
        self._description = create("hipblasLtMatmulDescCreate", compute_32f, r_32f)
        self._layout = create("hipblasLtMatrixLayoutCreate", r_32f, size, size, size)

    def launch(self) -> bool:
        alpha, beta = byref(c_float(1)), byref(c_float(0))
        ones, d = (self.ones, self._layout), (self.d, self._layout)
        return not library.hipblasLtMatmul(
            *(self._handle, self._description, alpha, *ones, *ones, beta, *d, *d),
            *(None, None, c_size_t(0), self.stream),
        )

    def result(self) -> list[float]:
        values = self.Matrix()
        assert copy(values, self.d, self.BYTES) == "Success"
        return list(values)
