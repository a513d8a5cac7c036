"""This module works out which binaries a solution needs at a token count, and has them compiled.

Triton makes a binary for each kind of argument list: whether an integer is 1 or a multiple of 16,
and on AMD whether a tensor is under 2 GiB. Only Triton knows which, so we start a launch and let
it tell us what it would compile.
"""

from bisect import bisect_left
from collections.abc import Callable, Hashable, Iterable
from concurrent.futures import Future
from dataclasses import asdict
from importlib import import_module
from math import gcd
from typing import Any

import msgspec

from gemmtune.backends.triton_products import operands_of
from gemmtune.backends.vllm.compile_pool import CompilePool
from gemmtune.backends.vllm.compile_process import Compiled, Request
from gemmtune.backends.vllm.launchers import VllmLauncher, replaced
from gemmtune.backends.vllm.space import Target
from gemmtune.layers import Layer

_DIVISOR, _LARGEST_32_BIT = 16, 2**31 - 1
_LARGEST_TILE = 256

Launch = Callable[[str, int], None]  # takes a solution and a token count


def current_target() -> Target:
    driver = import_module("triton").runtime.driver.active
    properties = driver.utils.get_device_properties(driver.get_current_device())
    return Target(**asdict(driver.get_current_target()), shared_bytes=properties["max_shared_mem"])


class Binaries:
    """These are the binaries of one layer. Layers and runs share them through Triton's cache."""

    def __init__(
        self, layer: Layer, launcher: VllmLauncher, pool: CompilePool, target: Target
    ) -> None:
        self._launcher, self._pool, self._target = launcher, pool, target
        experts = layer.one_token.experts
        # Up to here the launchers have cases of their own: for few rows, and for idle experts.
        self._few_tokens = max(_LARGEST_TILE, experts.total) if experts else 1
        operands = operands_of(layer.one_token).values()
        sizes = {size for each in operands for size in (each.elements, each.size_bytes)}
        self._most_32_bit_tokens = sorted({_LARGEST_32_BIT // size for size in sizes})
        self._futures: dict[tuple[str, Hashable], list[Future[Compiled]]] = {}

    def start(self, solution_ids: Iterable[str], sizes: Iterable[int], launch: Launch) -> None:
        """Has the solutions compiled for these token counts, and does not wait.

        It asks at a sample of them, since each asking takes milliseconds. A binary that the sample
        misses is compiled when it is first wanted.
        """
        samples = {self._likely_kind_of(tokens): tokens for tokens in sizes}
        kinds = {self._kind_of(tokens): tokens for tokens in samples.values()}
        for solution_id in solution_ids:
            for kind, tokens in kinds.items():
                if (solution_id, kind) not in self._futures:
                    self._futures[solution_id, kind] = self._submit(launch, solution_id, tokens)

    def why_unusable(self, solution_id: str, tokens: int, launch: Launch) -> str | None:
        key = solution_id, self._kind_of(tokens)
        if key not in self._futures:
            self.start([solution_id], [tokens], launch)
        for binary in (future.result() for future in self._futures[key]):
            if binary.error:
                return binary.error
            if binary.shared_bytes > self._target.shared_bytes:
                return f"it needs {binary.shared_bytes >> 10} KiB of shared memory"
        return None

    def _submit(self, launch: Launch, solution_id: str, tokens: int) -> list[Future[Compiled]]:
        try:
            return list(map(self._pool.submit, self._requests_of(launch, solution_id, tokens)))
        except KeyError as error:  # Triton's answer to a setting that it does not know
            refusal = Future[Compiled]()
            refusal.set_result(Compiled(error=str(error)))
            return [refusal]

    def _kind_of(self, tokens: int) -> Hashable:
        """Returns a value that token counts share only if they get the same binaries."""
        if tokens <= self._few_tokens:
            return tokens
        return tokens % _DIVISOR, bisect_left(self._most_32_bit_tokens, tokens)

    def _likely_kind_of(self, tokens: int) -> Hashable:
        """Returns a value that token counts seldom share unless they get the same binaries."""
        magnitude = (min(tokens, self._few_tokens + 1) - 1).bit_length()
        return gcd(tokens, _DIVISOR), magnitude, bisect_left(self._most_32_bit_tokens, tokens)

    def _requests_of(self, launch: Launch, solution_id: str, tokens: int) -> list[Request]:
        requests = []

        def note_and_skip(*, fn: Any, compile: dict[str, Any], **others: Any) -> bool:
            function = fn.jit_function.fn
            specialization = msgspec.json.decode(compile["specialization_data"])
            specialization["target"] = {
                name: getattr(self._target, name) for name in ("backend", "arch", "warp_size")
            }
            text = msgspec.json.encode(specialization).decode()
            requests.append(Request(function.__code__.co_filename, function.__name__, text))
            return True

        def compile_only(kernel: Any, grid: Any, given: Any, named: Any) -> None:
            kernel.run(*given, grid=grid, warmup=True, **named)

        knobs = import_module("triton").knobs.runtime
        with (
            replaced(knobs, "jit_cache_hook", note_and_skip),
            self._launcher.intercepting(compile_only),
        ):
            launch(solution_id, tokens)
        return requests
