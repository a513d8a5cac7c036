"""The one GPU backend, beneath which hipBLASLt and cuBLASLt are interchangeable."""

from collections.abc import Callable
from ctypes import byref

import torch

from gemmtune.backends.binding import Algo, Binding
from gemmtune.backends.descriptors import ALPHA, BETA, Descriptors
from gemmtune.backends.operands import Operands, nan_byte, preshuffle, torch_dtype, view_matrix
from gemmtune.backends.placement import GUARD_BYTES, WORKSPACE_BYTES, Arena, aligned
from gemmtune.backends.protocol import Output, RefusedLaunchError, UnsupportedShapeError
from gemmtune.backends.runtime import Stream
from gemmtune.backends.timer import Timer
from gemmtune.gemm import Layout, Shape, Solution


class GpuBackend:
    def __init__(self, binding: Binding, torch_device: str) -> None:
        self.binding = binding
        self.torch_device = torch_device
        self.stream = Stream(binding.runtime)
        binding.create_handle()
        self.library_version, self.library_fingerprint = binding.identify_build()
        self.timer = Timer(self.stream)
        self.arena = Arena(self.stream)

    @property
    def timing_method(self) -> str:
        return "graphs" if self.timer.uses_graphs else "plain batches"

    def open(self, shape: Shape) -> "GpuProblem":
        if reason := self.binding.missing_feature(shape) or _why_malformed(shape):
            raise UnsupportedShapeError(reason)
        if self.torch_device != "cpu":
            torch.cuda.empty_cache()
        return GpuProblem(self, shape)


def _why_malformed(shape: Shape) -> str | None:
    if shape.bias and shape.out_dtype.is_fp8:
        return "aiter gives a bias the output's type, and the library takes no fp8 bias"
    if shape.preshuffled and (shape.n % 16 or shape.k % 32):
        return "preshuffled weights need N to be a multiple of 16 and K of 32"
    if shape.preshuffled and (shape.layout is not Layout.TN or shape.lda or shape.batch > 1):
        return "preshuffled weights must be one packed matrix in the TN layout"
    return None


class GpuProblem:
    def __init__(self, backend: GpuBackend, shape: Shape) -> None:
        self._backend = backend
        self._stream, self._timer = backend.stream, backend.timer
        self._shape = shape
        self._addresses = backend.arena.place(shape)
        self._descriptors = Descriptors(backend.binding, shape, self._addresses)
        self._solutions = backend.binding.enumerate(self._descriptors)
        self.space, self.suggested = self._solutions.space, self._solutions.suggested
        self._algos: dict[int, Algo | None] = {}
        self._launched: set[int] = set()
        self._checked_roundings = 1
        self._slot_bytes = [aligned(matrix.size_bytes) for matrix in (shape.a, shape.b, shape.d)]

    def settle(self) -> None:
        self._stream.forget_error()

    def close(self) -> None:
        self._descriptors.close()

    def solution(self, index: int) -> Solution:
        return self._solutions.describe(index)

    def supports(self, index: int) -> bool:
        if index not in self._algos:
            self._algos[index] = self._solutions.supported_algo(index)
        return self._algos[index] is not None

    def load(self, operands: Operands) -> None:
        weights = preshuffle(operands.a, self._shape) if self._shape.preshuffled else operands.a
        if weights.is_cuda:
            torch.cuda.synchronize()  # torch works on another stream
        for address, tensor in (
            (self._addresses.a, weights),
            (self._addresses.b, operands.b),
            (self._addresses.bias, operands.bias),
            (self._addresses.scale_a, operands.scale_a),
            (self._addresses.scale_b, operands.scale_b),
        ):
            if tensor is not None:
                size_bytes = tensor.numel() * tensor.element_size()
                self._stream.copy(address, tensor.data_ptr(), size_bytes)

    def start_glance(self, index: int) -> None:
        self._timer.start_glance(self._rotating_launcher(index))
        self._launched.add(index)

    def start_timing(self, index: int, launches: int) -> None:
        launch = self._rotating_launcher(index)
        if index not in self._launched:
            launch()  # a first launch fails under capture
            self._launched.add(index)
        self._timer.start_batch(launch, launches)

    def finish_timing(self) -> float:
        return self._timer.finish()

    def start_check(self, index: int) -> None:
        addresses = self._addresses
        guarded_bytes = self._shape.d.size_bytes + 2 * GUARD_BYTES
        self._stream.fill(addresses.d - GUARD_BYTES, nan_byte(self._shape.out_dtype), guarded_bytes)
        self._launcher(index)(addresses.a, addresses.b, addresses.d)
        self._checked_roundings = self._solutions.roundings(index)

    def finish_check(self) -> Output:
        self._stream.synchronize()
        matrix = self._shape.d
        memory = torch.empty(matrix.size_bytes + 2 * GUARD_BYTES, dtype=torch.uint8)
        self._stream.copy(memory.data_ptr(), self._addresses.d - GUARD_BYTES, memory.numel())
        inside = memory[GUARD_BYTES:-GUARD_BYTES]
        element_bytes = matrix.dtype.size_bytes
        padding = inside.view(-1, matrix.ld * element_bytes)[:, matrix.rows * element_bytes :]
        stray_bytes = sum(
            int((band != nan_byte(matrix.dtype)).sum())
            for band in (memory[:GUARD_BYTES], padding, memory[-GUARD_BYTES:])
        )
        values = view_matrix(inside.view(torch_dtype(matrix.dtype)), matrix)
        return Output(values, stray_bytes, self._checked_roundings)

    def _rotating_launcher(self, index: int) -> Callable[[], None]:
        launch, arena = self._launcher(index), self._backend.arena
        a_bytes, b_bytes, d_bytes = self._slot_bytes

        def launch_on_next_operands() -> None:
            a = arena.inputs.take(a_bytes + b_bytes)
            launch(a, a + a_bytes, arena.outputs.take(d_bytes))

        return launch_on_next_operands

    def _launcher(self, index: int) -> Callable[[int, int, int], None]:
        # hipblasLtMatmul launches whatever it is given, so the check is ours to make.
        if not self.supports(index):
            raise RefusedLaunchError("it fails the library's support check")
        binding, described = self._backend.binding, self._descriptors
        matmul, stream = binding.call.Matmul, self._stream.handle
        alpha, beta, algo = byref(ALPHA), byref(BETA), byref(self._algos[index])  # type: ignore[arg-type]
        workspace = self._backend.arena.workspace.address

        def launch(a: int, b: int, d: int) -> None:
            status = matmul(
                *(binding.handle, described.matmul, alpha, a, described.a, b, described.b, beta),
                *(d, described.d, d, described.d, algo, workspace, WORKSPACE_BYTES, stream),
            )
            if status:
                raise RefusedLaunchError(f"the launch returned status {status}")

        return launch
