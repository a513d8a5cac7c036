"""This module lists the launch settings that are worth compiling, and says which are close."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product

from gemmtune.gemm import Shape
from gemmtune.vllm_kernels import TILE_KEYS, LaunchSettings, launch_settings_of, solution_id_of

_M, _N, _K = TILE_KEYS
_GROUP, _WARPS, _STAGES = "GROUP_SIZE_M", "num_warps", "num_stages"
_INSTRUCTION = "matrix_instr_nonkdim"
_TILE_SIZES = (16, 32, 64, 128, 256)
_USUAL_GROUP = 16
_LEAST_K_TILE_BYTES = 32  # what one matrix instruction takes
# These are a thread's registers. No setting that vLLM ships for Hopper or MI300 takes more than
# half of them for its sums, which are the kernel's accumulators.
_REGISTERS = {"cuda": 256, "hip": 512}
_FASTEST_INSTRUCTION_ROWS = 64  # Hopper's, which can win although most of its rows are empty
# A step in the first setting seldom pays without this step in the second.
_JOINT_STEPS = ((_M, _N, -1), (_M, _WARPS, 1), (_N, _WARPS, 1), (_K, _STAGES, -1), (_N, _K, -1))


@dataclass(frozen=True)
class Target:
    """This is the GPU that Triton compiles for."""

    backend: str  # "hip" or "cuda"
    arch: str | int
    warp_size: int
    shared_bytes: int  # the most that one workgroup can have


@dataclass(frozen=True)
class Space:
    """These are the settings that can fit one GPU and can be right, for one kind of operands."""

    target: Target
    element_bytes: int
    scale_columns: int | None  # that share a block scale

    @staticmethod
    def of(shape: Shape, target: Target) -> "Space":
        scale_columns = min(shape.scale_block) if shape.scale_block else None
        return _shared_space(target, shape.dtype.size_bytes, scale_columns)

    @cached_property
    def values(self) -> dict[str, tuple[int, ...]]:
        """Gives each setting's values, ascending."""
        k_tiles = [k for k in _TILE_SIZES if k * self.element_bytes >= _LEAST_K_TILE_BYTES]
        # A step along K reads one pair of scales, so a tile that spans two blocks is wrong.
        k_tiles = [k for k in k_tiles if (self.scale_columns or k) % k == 0]
        values = {_M: _TILE_SIZES, _N: _TILE_SIZES, _K: tuple(k_tiles), _GROUP: (1, 4, 16, 32, 64)}
        if self.target.backend != "hip":
            return values | {_WARPS: (2, 4, 8), _STAGES: (2, 3, 4, 5, 6, 8)}
        values |= {_WARPS: (1, 2, 4, 8), _STAGES: (2,), "waves_per_eu": (0, 1, 2, 4)}
        if str(self.target.arch).startswith("gfx9"):
            values[_INSTRUCTION] = (16, 32)
        if self.target.arch in ("gfx90a", "gfx942"):
            values["kpack"] = (1, 2)
        return values

    @cached_property
    def families(self) -> Mapping[str, tuple[str, ...]]:
        """Gives every solution with its family, whose members have the same rows and columns."""
        by_tile = defaultdict(list)
        for each in product(*self.values.values()):
            if self._may_fit(settings := dict(zip(self.values, each, strict=True))):
                by_tile[settings[_M], settings[_N]].append(solution_id_of(settings))
        return {each: family for family in map(tuple, by_tile.values()) for each in family}

    def all_for(self, shape: Shape) -> list[str]:
        """Returns the solutions whose tiles are not mostly empty at this shape."""
        return [each for each in self.families if _suits(launch_settings_of(each), shape)]

    def starting_points(self, shape: Shape) -> list[str]:
        """Returns a likely solution for each of the tiles that suit the shape best."""
        rows = shape.m * shape.experts.chosen // shape.experts.total if shape.experts else shape.m
        most_rows = max(_power_of_two_from(rows), _FASTEST_INSTRUCTION_ROWS)
        tiles = product([m for m in _TILE_SIZES if m <= most_rows][-3:], _TILE_SIZES)
        return self._worth_trying([self._likely(*tile) for tile in tiles], shape)

    def _likely(self, tile_m: int, tile_n: int) -> LaunchSettings:
        area = tile_m * tile_n
        warps = 2 if area <= 16 * 32 else 4 if area < 128 * 128 else 8
        stages = 5 if area <= 32 * 32 else 3  # a small tile has little work to hide its loads
        settings = self._nearest(
            {_M: tile_m, _N: tile_n, _K: 128, _GROUP: _USUAL_GROUP, _WARPS: warps, _STAGES: stages}
        )
        stage_bytes = (tile_m + tile_n) * settings[_K] * self.element_bytes
        if stage_bytes * settings[_STAGES] > self.target.shared_bytes:
            return self._nearest({**settings, _K: 64})
        return settings

    def neighbours(self, solution_id: str, shape: Shape) -> list[str]:
        """Returns the solutions that are one step away. The given one may lie outside the space.

        All have the usual group. A group changes little, and each has a binary of its own.
        """
        centre = self._nearest(launch_settings_of(solution_id) | {_GROUP: _USUAL_GROUP})
        moves = [{key: step} for key in self.values if key != _GROUP for step in (-1, 1)]
        moves += (
            {first: step, second: step * sign}
            for first, second, sign in _JOINT_STEPS
            for step in (-1, 1)
        )
        moved = (settings for move in moves for settings in self._moved(centre, move))
        # Half the K tile in twice the stages keeps as many bytes on their way.
        finer = self._nearest({**centre, _K: centre[_K] // 2, _STAGES: centre[_STAGES] * 2})
        return self._worth_trying([centre, *moved, finer], shape)

    def regroupings(self, solution_id: str, shape: Shape) -> list[str]:
        """Returns the solutions that differ from this one only in their group."""
        centre = self._nearest(launch_settings_of(solution_id))
        is_one_row = shape.m <= centre[_M] and not shape.experts  # of tiles, so nothing to group
        groups = (1,) if is_one_row else self.values[_GROUP]
        return self._worth_trying([{**centre, _GROUP: each} for each in groups], shape)

    def _moved(self, centre: LaunchSettings, move: Mapping[str, int]) -> Iterator[LaunchSettings]:
        places = {key: self.values[key].index(centre[key]) + step for key, step in move.items()}
        if all(0 <= place < len(self.values[key]) for key, place in places.items()):
            yield {**centre, **{key: self.values[key][place] for key, place in places.items()}}

    def _nearest(self, settings: LaunchSettings) -> LaunchSettings:
        """Moves each value of the settings into the space. A missing one gets the least."""
        return {
            key: min((abs(each - settings.get(key, 0)), each) for each in values)[1]
            for key, values in self.values.items()
        }

    def _worth_trying(self, candidates: list[LaunchSettings], shape: Shape) -> list[str]:
        fitting = (each for each in candidates if self._may_fit(each) and _suits(each, shape))
        return list(dict.fromkeys(map(solution_id_of, fitting)))

    def _may_fit(self, settings: LaunchSettings) -> bool:
        """Rules out what surely exceeds the registers or shared memory. Compiling tells more."""
        tile_m, tile_n, tile_k = (settings[key] for key in TILE_KEYS)
        sets_of_sums = 2 if self.scale_columns else 1  # a block's, and the whole's
        most_sums = _REGISTERS[self.target.backend] // 2 // sets_of_sums
        least_shared_bytes = max(tile_m, tile_n) * tile_k * self.element_bytes
        return (
            tile_m * tile_n <= most_sums * settings[_WARPS] * self.target.warp_size
            and least_shared_bytes * (settings[_STAGES] - 1) <= self.target.shared_bytes
            and settings.get(_INSTRUCTION, 0) <= min(tile_m, tile_n)
        )


_shared_space = cache(Space)


def _suits(settings: LaunchSettings, shape: Shape) -> bool:
    most_rows = max(_power_of_two_from(shape.m), _FASTEST_INSTRUCTION_ROWS)
    columns = max(2 * shape.n, shape.k) if shape.experts else shape.n
    return settings[_M] <= most_rows and settings[_N] <= _power_of_two_from(columns)


def _power_of_two_from(size: int) -> int:
    return max(_TILE_SIZES[0], 1 << (size - 1).bit_length())
