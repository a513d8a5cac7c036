"""Which tables gfx942 and gfx950 get, and how large and how awkward each is."""

from collections.abc import Iterator

from . import traits
from .entries import Entry
from .problem_type import BF16, FP8, FP8_BF8, FP8_BF8_FNUZ, FP8_FNUZ, FP16, FP32, XF32, ProblemType

# A process's first getAllAlgos parses every table of that layout, so only the table of aiter's
# router GEMMs has a real one's size. The others take one solution in so many.
COMMON_STEP, RARE_STEP = 4, 12
TRAINING_STEP = 2  # of the rare ones
# Of the kernels in AMD's dense gfx942 tables, these shares need aiter's M to be a multiple of 8.
RESTRICTED_16_BIT_SHARE, RESTRICTED_FP8_SHARE = 0.36, 0.89
STREAM_K_SHARES = {"gfx942": 0, "gfx950": 0.9}


def tables_for(arch: str, source: list[Entry]) -> Iterator[tuple[ProblemType, list[Entry]]]:
    hand_written = traits.hand_written(source[0].solution)
    source = traits.change_share(source, STREAM_K_SHARES[arch], traits.as_stream_k)

    def sample(step: int, restricted_share: float) -> list[Entry]:
        return traits.change_share(source[::step], restricted_share, traits.needing_n_multiple_of_8)

    yield ProblemType(BF16, FP32), source

    common = sample(COMMON_STEP, RESTRICTED_16_BIT_SHARE)
    rare = sample(RARE_STEP, RESTRICTED_16_BIT_SHARE)
    yield ProblemType(BF16, BF16), common + hand_written
    yield ProblemType(FP16, FP16), common
    yield ProblemType(BF16, BF16, preshuffled=True), rare
    for layout in ("NN", "NT", "TT"):
        for each in (BF16, FP16):
            yield ProblemType(each, each, layout=layout), rare

    fp8 = FP8_FNUZ if arch == "gfx942" else FP8
    common = sample(COMMON_STEP, RESTRICTED_FP8_SHARE)
    rare = sample(RARE_STEP, RESTRICTED_FP8_SHARE)
    yield ProblemType(fp8, BF16, "Scalar"), common + hand_written
    yield ProblemType(fp8, BF16, "Vector"), common
    for output in (FP16, FP32):
        yield ProblemType(fp8, output, "Scalar"), rare
    for scale in ("Scalar", "Vector"):
        yield ProblemType(fp8, BF16, scale, preshuffled=True), rare

    # For training, in a layout that few tests load.
    mixed = FP8_BF8_FNUZ if arch == "gfx942" else FP8_BF8
    yield ProblemType(mixed, BF16, "Scalar", layout="NT"), rare[::TRAINING_STEP]
    yield ProblemType(XF32, FP32, layout="NT"), rare[::TRAINING_STEP]
