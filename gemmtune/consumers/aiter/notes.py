"""Words what the user of an aiter export has to know."""

from collections.abc import Collection
from pathlib import Path

from gemmtune.gemm import Identity, Scale, Shape
from gemmtune.machine.aiter_generation import Generation

_SERVERS = (
    "SGLang 1.0.1 reads it with SGLANG_USE_AITER=1, but runs lm_head and per-tensor fp8 through "
    "torch: also give it the tunableop or hipblaslt export.",
    "vLLM 0.35.0 reads it for linear layers on gfx950 with VLLM_ROCM_USE_AITER=1; "
    "0.14.1 never does.",
)


def why_servers_miss(shape: Shape) -> str | None:
    """Says why SGLang and vLLM never look the shape up here, although other callers may."""
    if shape.dtype.is_fp8 or shape.scale is not Scale.NONE:
        return (
            "SGLang and vLLM send no fp8 to this table, nor any scales; "
            "the tunableop and hipblaslt exports serve them"
        )
    return None


def unmerged_notes(identity: Identity, shapes: Collection[Shape]) -> list[str]:
    """Returns the notes for a file made with no aiter installed, whose generation is unknown."""
    notes = [
        "The variable replaces aiter's shipped tables: only this file's rows apply, and those "
        "at tiny M displace its skinny kernel. Tune where aiter is installed to keep both."
    ]
    if identity.backend == "hipblaslt":
        older = "aiter up to v0.1.6 has no such variable"
        if any(shape.preshuffled for shape in shapes):
            older += ", and any before v0.1.7.post3 would run the preshuffled rows on plain weights"
        notes.append(f"{older}. There, run `gemmtune export` beside aiter for a file that works.")
    return notes


def merged_note(aiter: Path, generation: Generation, shipped_rows: int, sglang_rows: int) -> str:
    """Says what the file was merged with, and when it must be made again."""
    if generation is Generation.NO_VARIABLE:
        return (
            f"This aiter (v0.1.6 or earlier) has no variable, and matches M exactly. The file "
            f"keeps {shipped_rows} rows of its table. Copy it again after any further tuning."
        )
    return (
        f"It is merged with {shipped_rows} rows of {aiter} and {sglang_rows} of SGLang. "
        "Name it alone in the variable, and export again after upgrading either."
    )


def cautions(identity: Identity, shapes: Collection[Shape]) -> list[str]:
    """Returns the notes on scales and servers that hold whether or not aiter is installed."""
    notes = [
        f"scaleAB rows were tuned for one scale a {scale}. aiter's key cannot tell the two "
        "kinds apart, and the other may give wrong results: see --scale."
        for scale in sorted({shape.scale.value for shape in shapes} - {Scale.NONE.value})
    ]
    if identity.backend == "hipblaslt":
        return [*notes, *_SERVERS]
    return [*notes, f"These rows say gfx={identity.gfx}, so no AMD server will match them."]
