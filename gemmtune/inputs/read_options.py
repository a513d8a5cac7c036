"""Holds what the user says about the sources, beyond what the sources say themselves."""

import re
from dataclasses import dataclass

from gemmtune.errors import InputError
from gemmtune.gemm import DType, Scale
from gemmtune.text.cells import MAX_DIMENSION
from gemmtune.text.errors import quoted


@dataclass(frozen=True)
class ReadOptions:
    """These options decide how sources become shapes. A bad value raises InputError."""

    scale: Scale = Scale.TENSOR  # what aiter's scaleAB means
    in_dtype: DType | None = None  # replaces the type of lists and models; settles a log's f8_r
    out_dtype: DType | None = None
    all_bias: bool = False  # every shape with and without a bias
    tp: int = 1  # a model's tensor-parallel size
    token_counts: tuple[int, ...] | None = None  # a model's M; None for vLLM's own
    logit_counts: tuple[int, ...] | None = None  # the M of lm_head; None for token_counts
    gpu: str | None = None  # the architecture to assume where there is no GPU to ask
    train: bool = False  # a model's forward and backward products, as a trainer runs them
    notes_full_reach: bool = True  # say so even if all of a model is within reach

    def __post_init__(self) -> None:
        if self.scale is Scale.NONE:
            raise InputError("scale is none; expected tensor or row")
        if self.gpu is not None:
            object.__setattr__(self, "gpu", _architecture(self.gpu))
        if self.tp < 1:
            raise InputError(f"tp is {self.tp}; expected a positive whole number")
        for counts in (self.token_counts, self.logit_counts):
            if counts is None:
                continue
            if not counts or min(counts) <= 0 or max(counts) > MAX_DIMENSION:
                raise InputError(f"expected one or more values of M from 1 to {MAX_DIMENSION}")


def _architecture(text: str) -> str:
    """Returns a GPU's architecture without the features of a name like gfx942:sramecc+:xnack-."""
    name = str(text).strip().lower().partition(":")[0]
    if not re.fullmatch("gfx[0-9]{2,3}[0-9a-f]", name):
        raise InputError(
            f"gpu is {quoted(str(text))}; expected an architecture like gfx942 (MI300X, MI325X), "
            "gfx950 (MI355X) or gfx1201"
        )
    return name
