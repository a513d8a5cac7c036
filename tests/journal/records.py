"""One record of every kind. version_1.journal.jsonl holds these, as that format wrote them."""

from gemmtune.gemm import Device, DType, Identity, Layout, Scale, Solution, kernel_id
from gemmtune.journal.codes import Cause, Phase
from gemmtune.journal.records import (
    Default,
    Failed,
    Pick,
    Quarantined,
    Rejected,
    Released,
    Retired,
    Screened,
    SearchSummary,
    Started,
    Tuned,
)
from tests.support import shape

IDENTITY = Identity("hipblaslt", "model", "gfx942", 304, "1.0.0", "build")
GPU, BAD_GPU = (Device(n, f"0000:0{n}:00.0", "model", "gfx942", 304) for n in range(2))
TUNED, FAILED = shape(1), shape(2, dtype=DType.FP8, scale=Scale.ROW, layout=Layout.NT, lda=80)
GOOD, WRONG, FAULTY, ACCUSED = (Solution(n, f"s{n}", f"k{n}") for n in range(4))
TIME = "2026-01-01T00:00:00Z"


def quarantined(solution, device=GPU):
    return Quarantined(
        TUNED, device, solution, Cause.MEMORY_FAULT, Phase.LAUNCH, "SIGABRT", "µ", TIME
    )


RECORDS = [
    Started(TIME, (TUNED, FAILED)),
    Screened(FAILED, GPU, ((0, 5.5),)),
    quarantined(ACCUSED, BAD_GPU),
    Retired(BAD_GPU, "ECC error"),
    Released(kernel_id(ACCUSED.kernel), "its accuser was retired"),
    Rejected(TUNED, GPU, WRONG, "wrong"),
    Tuned(
        TUNED,
        GPU,
        Pick(GOOD, 4.5),
        Default(WRONG, flaw="wrong"),
        search=SearchSummary(leaders=(0,)),
    ),
    Failed(FAILED, "no solution"),
    quarantined(FAULTY),
]
