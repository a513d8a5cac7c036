"""What is meant to differ between today's output and the release's, and nothing else."""

import json
import re

_OVERRIDE_FILE = "hipblaslt_override.txt"
_NEW_ADVICE = re.compile("TORCH_BLAS_PREFER_HIPBLASLT=1|^  It needs a workspace of")
_KERNEL_NAME_AT = 30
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
# The diagnosis, the rejections, and whether each kernel is a suspect.
_NEW_LINE = re.compile(
    r"GPU .* was retired: |Kernel \w+ is faulty |\d+ more kernels are convicted"
    r"|Kernels kept out as "
    r"|  \d+ because it |  To try (one|them) again: |Rejected as wrong |  \w{10} solution \d+ at "
    r"|  status   |  holds    "
    r"|  Remedy: |  Other sizes still get the default|Earlier runs tuned "
)
_HINT = ", which suggests 32-bit address arithmetic"


def without_intended_changes(seen: dict) -> dict:
    seen = seen | {
        command: [line for line in seen[command] if not _NEW_LINE.match(line)]
        for command in seen.keys() & {"status", "quarantine", "report"}
    }
    if "export" not in seen:
        return seen
    seen["report"] = _report_without_charts(
        [line.replace("|unsafe|", "|") for line in seen["report"]]
    )
    files = dict(seen["exported files"])
    if _OVERRIDE_FILE in files:
        files[_OVERRIDE_FILE] = list(map(_without_kernel_name, files[_OVERRIDE_FILE]))
    advice = [line for line in seen["export"] if not _NEW_ADVICE.search(line)]
    return seen | {"exported files": files, "export": advice}


def without_hint(seen: dict) -> dict:
    """The release also gave it for addresses that are far from every buffer."""
    return json.loads(json.dumps(seen).replace(_HINT, ""))


def _without_kernel_name(line: str) -> str:
    """It has the place of a column that always said 512."""
    cells = line.split(",")
    if len(cells) > _KERNEL_NAME_AT:
        cells[_KERNEL_NAME_AT] = "rotating_buffer" if cells[0] == "transA" else "512"
    return ",".join(cells)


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
    return released | {
        "export": list(map(_reworded, lines)),
        "status": list(map(_reworded, released["status"])),
        "report": _report_without_charts(list(map(_reworded, released["report"]))),
    }


def _reworded(line: str) -> str:
    line = re.sub(r"(?<!of )\b1 (row|shape)s\b", r"1 \1", line)
    line = line.replace(
        "come from a quick search only. More time will improve them.",
        "had a quick search only. More time will improve on it.",
    )
    return re.sub(r"For (.*) the audit left out all,", r"The audit was skipped for \1,", line)


def _report_without_charts(lines: list[str]) -> list[str]:
    """The charts are drawn anew, and the sections come in another order."""
    return sorted(line for line in lines if not re.match(r"\|N=\d+ K=", line))
