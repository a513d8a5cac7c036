"""What the user says about the sources, beyond what they hold."""

from dataclasses import dataclass

from gemmtune.errors import InputError
from gemmtune.formats.text.cells import MAX_DIMENSION
from gemmtune.gemm import DType, Scale


@dataclass(frozen=True)
class ReadOptions:
    scale: Scale = Scale.TENSOR  # what aiter's scaleAB means
    in_dtype: DType | None = None  # replaces the type of lists and models; settles a log's f8_r
    out_dtype: DType | None = None
    all_bias: bool = False  # every shape with and without a bias
    tp: int = 1  # a model's tensor-parallel size
    token_counts: tuple[int, ...] | None = None  # a model's M; None for vLLM's own
    logit_counts: tuple[int, ...] | None = None  # the M of lm_head; None for token_counts

    def __post_init__(self) -> None:
        if self.scale is Scale.NONE:
            raise InputError("scale is none; expected tensor or row")
        if self.tp < 1:
            raise InputError(f"tp is {self.tp}; expected a positive whole number")
        for counts in (self.token_counts, self.logit_counts):
            if counts is not None and not (
                counts and 0 < min(counts) <= max(counts) <= MAX_DIMENSION
            ):
                raise InputError(f"expected one or more values of M from 1 to {MAX_DIMENSION}")
