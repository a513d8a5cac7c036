"""Where today's advice for aiter differs from the release's on purpose."""

_NO_VARIABLE = (
    "  aiter up to v0.1.6 has no such variable. "
    "There, run `gemmtune export` beside aiter for a file that works."
)
_SERVERS = [
    "  SGLang 1.0.1 reads it with SGLANG_USE_AITER=1, but runs lm_head and per-tensor fp8 through "
    "torch: also give it the tunableop or hipblaslt export.",
    "  vLLM 0.35.0 reads it for linear layers on gfx950 with VLLM_ROCM_USE_AITER=1; "
    "0.14.1 never does.",
]
_FP8_NOT_COUNTED = [
    "  In it, but not counted (1):",
    "    M=16 N=512 K=128 float8_e4m3fnuz->bfloat16 row-scaled: SGLang and vLLM send no fp8 to "
    "this table, nor any scales; the tunableop and hipblaslt exports serve them",
]


def with_corrected_advice(released: dict) -> dict:
    """What the release's commands gave, with the lines of `export` as they should be now."""
    if "export" not in released:
        return released
    lines = []
    for line in released["export"]:
        lines.append(line)
        if line.startswith("  The variable replaces aiter's shipped tables"):
            lines += [_NO_VARIABLE, *_SERVERS]
        elif line.startswith("  scaleAB rows were tuned"):  # the constructed journal's one fp8 row
            lines += [*_SERVERS, *_FP8_NOT_COUNTED]
            title, _, count = lines[0].removesuffix(" shapes):").rpartition(" ")
            lines[0] = f"{title} {int(count) - 1} shapes):"
    return released | {"export": lines}
