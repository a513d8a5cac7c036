"""This module holds what a worker knows of one layer that runs in vLLM's Triton kernels."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property, lru_cache
from importlib import import_module
from types import MappingProxyType
from typing import Any

import torch

from gemmtune.backends.gpu.engine import GpuBackend
from gemmtune.backends.gpu.tensors import bytes_at, enqueuing_on
from gemmtune.backends.operands import torch_dtype
from gemmtune.backends.protocol import RefusedLaunchError
from gemmtune.backends.triton_operands import viewed
from gemmtune.backends.triton_products import Operand, operands_of
from gemmtune.backends.vllm.binaries import Binaries, current_target
from gemmtune.backends.vllm.compile_pool import CompilePool
from gemmtune.backends.vllm.defaults import steps_of
from gemmtune.backends.vllm.launchers import BlockFp8Launcher, ExpertsLauncher, Tensors
from gemmtune.backends.vllm.space import Space
from gemmtune.gemm import Solution
from gemmtune.layers import Layer
from gemmtune.vllm_kernels import (
    TILE_KEYS,
    LaunchSettings,
    VllmLayer,
    launch_settings_of,
    solution_id_of,
)


class TritonLayer:
    """Names, compiles and launches the solutions of one layer, at any token count."""

    def __init__(self, layer: Layer, main: GpuBackend, pool: CompilePool, fingerprint: str) -> None:
        shape = layer.one_token
        self._layer, self._main, self._device = layer, main, main.torch_device
        self._launcher = (ExpertsLauncher if shape.experts else BlockFp8Launcher)(shape)
        self._out_of_resources = import_module("triton").OutOfResources
        target = current_target()
        self.space = Space.of(shape, target)
        self._binaries = Binaries(layer, self._launcher, pool, target)
        # Types and scales choose among the function's branches, so each makes another kernel.
        function = self._launcher.kernel_name.lstrip("_")
        self._name_start = f"{function}_{shape.dtype.value}_{shape.scale.value}_{fingerprint}_"

    @cached_property
    def description(self) -> VllmLayer:
        def default_at(tokens: int) -> str:
            return solution_id_of(self._launcher.default_settings(tokens))

        return VllmLayer(self._layer, self._launcher.file_name(), steps_of(default_at))

    def solution(self, solution_id: str) -> Solution | None:
        try:
            launch_settings_of(solution_id)
        except ValueError:
            return None
        name = self._name_start + solution_id
        return Solution(solution_id, name, name)

    def start_compiling(self, solution_ids: Iterable[str], sizes: Iterable[int]) -> None:
        self._binaries.start(solution_ids, sizes, self._launch_on_any_memory)

    def why_cannot_run(self, solution_id: str, tokens: int) -> str | None:
        """Waits for the solution's binaries, and says so if one is missing or does not fit."""
        return self._binaries.why_unusable(solution_id, tokens, self._launch_on_any_memory)

    def tensors(self, tokens: int, addresses: Mapping[str, int]) -> Tensors:
        """Returns the operands at these addresses, each with its own storage as in a server."""
        operands = operands_of(self._layer.at(tokens)).values()
        return {
            each.name: _tensor_at(addresses[each.name], each, self._device) for each in operands
        }

    def grouped_slots(self, tile_m: int, routes: torch.Tensor, is_checked: bool) -> Any:
        """Has vLLM group the tokens by expert, in tiles of so many rows."""
        with self._on_our_stream():
            return self._launcher.grouped_slots(routes, tile_m, is_checked)

    def launch(self, solution_id: str, tensors: Tensors, grouped_slots: Any) -> None:
        with self._on_our_stream():
            self._launcher.launch(tensors, _settings_of(solution_id), grouped_slots)

    def launch_checked(self, solution_id: str, tensors: Tensors) -> None:
        """Launches with the routes that lie among the operands."""
        settings = _settings_of(solution_id)
        with self._on_our_stream():
            routes, tile_m = tensors.get("routes"), settings[TILE_KEYS[0]]
            grouped_slots = self._launcher.grouped_slots(routes, tile_m, is_checked=True)
            self._launcher.launch(tensors, settings, grouped_slots)

    @contextmanager
    def _on_our_stream(self) -> Iterator[None]:
        try:
            with enqueuing_on(self._main.stream, self._device):
                yield
        except self._out_of_resources as error:  # too many registers show only on loading
            raise RefusedLaunchError(str(error)) from error
        except RuntimeError:
            self._main.stream.synchronize()  # raises the fault of an earlier product as what it is
            raise

    def _launch_on_any_memory(self, solution_id: str, tokens: int) -> None:
        """Goes through the launcher for a kernel that is intercepted, and so reads no operand."""
        names = operands_of(self._layer.one_token)
        addresses = dict.fromkeys(names, self._main.arena.workspace.address)
        tensors = dict(self.tensors(tokens, addresses))
        if "routes" in tensors:
            with self._on_our_stream():
                tensors["routes"] = torch.zeros_like(tensors["routes"])
        self.launch_checked(solution_id, tensors)


@lru_cache(maxsize=32)  # a proof launches one solution thousands of times
def _settings_of(solution_id: str) -> LaunchSettings:
    return MappingProxyType(launch_settings_of(solution_id))


@lru_cache(maxsize=32)  # the weights and scales are the same from one launch to the next
def _tensor_at(address: int, operand: Operand, device: str) -> torch.Tensor:
    memory = bytes_at(address, operand.size_bytes, device)
    return viewed(memory.view(torch_dtype(operand.dtype)), operand)
