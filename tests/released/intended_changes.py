"""Takes out of today's output what is meant to differ from the release's, and nothing else."""

_OVERRIDE_FILE = "hipblaslt_override.txt"
_NEW_ADVICE = "TORCH_BLAS_PREFER_HIPBLASLT=1"
_KERNEL_NAME_AT = 30


def without_intended_changes(seen: dict) -> dict:
    files = dict(seen["exported files"])
    if _OVERRIDE_FILE in files:
        files[_OVERRIDE_FILE] = list(map(_without_kernel_name, files[_OVERRIDE_FILE]))
    advice = [line for line in seen["export"] if _NEW_ADVICE not in line]
    return seen | {"exported files": files, "export": advice}


def _without_kernel_name(line: str) -> str:
    """It has the place of a column that always said 512."""
    cells = line.split(",")
    if len(cells) > _KERNEL_NAME_AT:
        cells[_KERNEL_NAME_AT] = "rotating_buffer" if cells[0] == "transA" else "512"
    return ",".join(cells)
