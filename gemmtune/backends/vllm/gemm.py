"""This module sets up one call of vLLM's Triton kernels, for timing and for checking."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import cycle
from typing import Any

import torch

from gemmtune.backends.gpu import canaries
from gemmtune.backends.gpu.engine import GpuBackend
from gemmtune.backends.gpu.mapping import MappingError
from gemmtune.backends.gpu.placement import aligned, mapped_sizes
from gemmtune.backends.gpu.tensors import torch_on
from gemmtune.backends.protocol import Output
from gemmtune.backends.triton_operands import TritonOperands
from gemmtune.backends.triton_products import products_of
from gemmtune.backends.vllm.layer import TritonLayer
from gemmtune.backends.vllm.outputs import read_outputs
from gemmtune.backends.vllm.series import TritonSeries
from gemmtune.backends.vllm.timed_routes import count_timed_routes, timed_routes
from gemmtune.gemm import Buffer, Placement, Shape, Solution
from gemmtune.vllm_kernels import TILE_KEYS, VllmLayer, launch_settings_of


class TritonGemm:
    """The `Gemm` and `CompiledGemm` protocols describe this class's methods."""

    def __init__(self, main: GpuBackend, layer: TritonLayer, shape: Shape) -> None:
        self._main, self._layer, self._shape = main, layer, shape
        self._stream, self._timer = main.stream, main.timer
        main.arranged_for = None
        self._sites = main.arena.place(shape)
        self._products = products_of(shape)
        self._tensors: Mapping[str, torch.Tensor] = {}
        self._buffers: tuple[Buffer, ...] = ()
        self._routes: list[torch.Tensor] = []  # on which experts are timed, once they are drawn
        self._grouped_by_tile: dict[int, list[Any]] = {}  # those routes, by the rows of a tile
        self._rotating_launchers: dict[str, Callable[[], None]] = {}

    @property
    def description(self) -> VllmLayer:
        return self._layer.description

    @property
    def space(self) -> Mapping[str, tuple[str, ...]]:
        return self._layer.space.families

    @property
    def suggested(self) -> list[str]:
        return [self.default_at(self._shape.m)]

    def default_at(self, tokens: int) -> str:
        return self.description.default_at(tokens)

    def starting_points(self) -> list[str]:
        return self._layer.space.starting_points(self._shape)

    def neighbours(self, solution_id: str) -> list[str]:
        return self._layer.space.neighbours(solution_id, self._shape)

    def regroupings(self, solution_id: str) -> list[str]:
        return self._layer.space.regroupings(solution_id, self._shape)

    def all_worth_trying(self) -> list[str]:
        return self._layer.space.all_for(self._shape)

    def solution(self, solution_id: str) -> Solution | None:
        return self._layer.solution(solution_id)

    def start_compiling(self, solution_ids: Iterable[str], sizes: Iterable[int]) -> None:
        self._layer.start_compiling(solution_ids, sizes)

    def why_unsupported(self, solution_id: str) -> str | None:
        return self._layer.why_cannot_run(solution_id, self._shape.m)

    def workspace_bytes(self, solution_id: str) -> int | None:
        return None if self.why_unsupported(solution_id) else 0

    def supported_at(self, tokens: int, solution_ids: Iterable[str]) -> dict[str, int]:
        return {each: 0 for each in solution_ids if not self._layer.why_cannot_run(each, tokens)}

    def load(self, operands: TritonOperands) -> None:
        if operands.memory["A"].is_cuda:
            torch.cuda.synchronize()  # torch works on another stream
        self._tensors = operands.memory

    def settle(self) -> None:
        self._stream.forget_error()

    def close(self) -> None:
        self._tensors, self._rotating_launchers = {}, {}
        self._routes, self._grouped_by_tile = [], {}

    def why_no_mapping(self) -> str | None:
        try:
            self._main.windows.sites(mapped_sizes(self._shape), Placement.PAGE_END)
        except MappingError as error:
            return str(error)
        return None

    def arrange(self, placement: Placement, solution_id: str) -> tuple[Buffer, ...]:
        main, is_rotating = self._main, placement is Placement.ROTATING
        if is_rotating and main.arranged_for is self:
            return self._buffers
        main.arranged_for = self if is_rotating else None
        self._rotating_launchers.clear()
        if is_rotating or placement is Placement.PLAIN:
            self._sites = main.arena.place(self._shape)
        else:
            self._sites = main.windows.sites(mapped_sizes(self._shape), placement)
        rings: tuple[Buffer, ...] = ()
        if is_rotating:
            rings = main.arena.rings()
            for product in self._products:
                for each in (product.weights, product.activations, product.output):
                    del self._sites[each.name]
        for name, site in self._sites.items():
            canaries.write_operand(self._stream, self._shape, site, self._tensors.get(name))
        self._stream.synchronize()
        self._buffers = (*rings, *(site.buffer for site in self._sites.values()))
        return self._buffers

    def start_single_launch(self, solution_id: str) -> None:
        # Outside a graph, the launcher's Python would take far longer than the kernel.
        self.start_timing(solution_id, 1)

    def timed_launches(self, launches: int) -> int:
        experts = self._shape.experts
        count = count_timed_routes(experts, self._shape.m) if experts else 1
        return -(-launches // count) * count

    def start_timing(self, solution_id: str, launches: int) -> None:
        self._timer.start_batch(self._rotating_launcher(solution_id), self.timed_launches(launches))

    def start_busy_timing(self, solution_id: str, launches: int, repeats: int) -> None:
        batch = self.timed_launches(launches)
        batch_repeats = -(-launches * repeats // batch)
        self._timer.start_busy(self._rotating_launcher(solution_id), batch, batch_repeats)

    def finish_timing(self) -> float:
        return self._timer.finish()

    def start_check(self, solution_id: str, launches: int) -> None:
        tensors = self._layer.tensors(self._shape.m, self._addresses())
        for _ in range(launches):
            for product in self._products:
                canaries.fill(self._stream, self._shape, self._sites[product.output.name])
            self._layer.launch_checked(solution_id, tensors)

    def finish_check(self) -> Output:
        self._stream.synchronize()
        return read_outputs(self._main, self._shape, self._sites, str(self._tensors["B"].device))

    @contextmanager
    def series(self, placement: Placement) -> Iterator[TritonSeries]:
        self._main.arranged_for = None
        with torch_on(self._stream, self._tensors["B"].device):
            yield TritonSeries(self._main, self._layer, self._shape, self._tensors, placement)

    def _addresses(self) -> dict[str, int]:
        return {name: site.buffer.address for name, site in self._sites.items()}

    def _rotating_launcher(self, solution_id: str) -> Callable[[], None]:
        """Returns a function that launches on the rings' next operands, with the next routes."""
        if known := self._rotating_launchers.get(solution_id):
            return known
        layer, grouped_slots = self._layer, cycle(self._grouped_routes(solution_id))

        def launch_on_next_operands() -> None:
            tensors = layer.tensors(self._shape.m, self._next_addresses())
            layer.launch(solution_id, tensors, next(grouped_slots))

        launch_on_next_operands()  # a first launch loads the code, which a graph cannot hold either
        self._rotating_launchers[solution_id] = launch_on_next_operands
        return launch_on_next_operands

    def _grouped_routes(self, solution_id: str) -> list[Any]:
        """Groups all timed routes at once, since a graph cannot hold the allocations this takes."""
        if (experts := self._shape.experts) is None:
            return [None]
        if not self._routes:
            self._routes = timed_routes(experts, self._shape.m, self._main.torch_device)
        tile_m = launch_settings_of(solution_id)[TILE_KEYS[0]]
        if tile_m not in self._grouped_by_tile:
            self._grouped_by_tile[tile_m] = [
                self._layer.grouped_slots(tile_m, routes, is_checked=False)
                for routes in self._routes
            ]
        return self._grouped_by_tile[tile_m]

    def _next_addresses(self) -> dict[str, int]:
        arena, addresses = self._main.arena, self._addresses()
        inputs = [each for p in self._products for each in (p.weights, p.activations)]
        outputs = [product.output for product in self._products]
        for ring, operands in ((arena.inputs, inputs), (arena.outputs, outputs)):
            address = ring.take(sum(aligned(each.size_bytes) for each in operands))
            for operand in operands:
                addresses[operand.name] = address
                address += aligned(operand.size_bytes)
        return addresses
