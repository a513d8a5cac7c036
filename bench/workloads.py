"""This module lists the shapes that gemmtune and its peers are measured on."""

import random
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from gemmtune.gemm import DType, Scale, Shape
from gemmtune.inputs.read_options import ReadOptions
from gemmtune.inputs.workload import read_workload
from gemmtune.journal.state import State
from gemmtune.supervisor.goals.goal import RunContext
from gemmtune.supervisor.plan import Plan
from gemmtune.supervisor.scheduling.shape_queue import ShapeQueue

ROUTER_LIST = Path(__file__).parents[1] / "shapes" / "router_gemm_bf16_to_fp32_untuned.csv"
SUBSET_SIZE = 1700  # about what hipBLASLt offers for one shape

_LLAMA_LAYERS = ((1280, 8192), (8192, 1024), (7168, 8192), (8192, 3584))
_LLAMA_TOKENS = (1, 8, 16, 32, 64, 128, 256, 512, 2048)
_UNRELATED = (
    (3, 5120, 2880),
    (24, 640, 7168),
    (77, 3072, 768),
    (200, 2112, 1536),
    (333, 1000, 2048),
    (600, 384, 6144),
    (1000, 4608, 512),
    (1536, 1536, 1536),
    (3000, 256, 2560),
    (4096, 2304, 1152),
)

WORKLOADS: dict[str, Sequence[Shape]] = {
    "router": read_workload([ROUTER_LIST], ReadOptions()).shapes,
    "one": [Shape(64, 128, 4096, DType.BF16, DType.FP32)],
    "llama": [
        Shape(m, n, k, DType.BF16, DType.BF16) for n, k in _LLAMA_LAYERS for m in _LLAMA_TOKENS
    ],
    "llama-fp8": [
        Shape(m, n, k, DType.FP8, DType.BF16, scale=Scale.TENSOR)
        for n, k in _LLAMA_LAYERS[:1]
        for m in _LLAMA_TOKENS
    ],
    "unrelated": [Shape(m, n, k, DType.BF16, DType.BF16) for m, n, k in _UNRELATED],
}


def in_tuning_order(shapes: Sequence[Shape]) -> list[Shape]:
    """Returns the shapes in the order in which the supervisor hands them to a single GPU."""
    queue, ordered = ShapeQueue(RunContext(Plan(shapes), State())), []
    queue.add(shapes)
    while shape := queue.take(
        is_due=lambda _: True, should_leave=lambda _: False, may_repeat=lambda: True
    ):
        ordered.append(shape)
        queue.note_ended(shape)
    return ordered


def sample(workload: str, stride: int) -> Sequence[Shape]:
    """Returns the shapes that get the full searches: one in every `stride`, fixed beforehand."""
    if workload == "unrelated":  # one cannot stand for shapes that are all different
        stride = max(1, stride // 3)
    return WORKLOADS[workload][min(stride // 2, 4) :: stride]


def subset(space: Mapping[int, object], keep: Sequence[int], seed: int) -> dict[int, tuple[int]]:
    """Draws a random part of the space. As in hipBLASLt, each solution is a family of its own.

    The draw depends on the index alone, so neighbouring shapes get much the same solutions.
    """
    multiplier = random.Random(seed).getrandbits(64) | 1
    indices = np.fromiter(space, np.uint64)
    order = np.argsort((indices ^ indices >> np.uint64(29)) * np.uint64(multiplier))
    drawn = indices[order[: SUBSET_SIZE - len(keep)]].tolist()
    return {index: (index,) for index in sorted({*keep, *drawn})}
