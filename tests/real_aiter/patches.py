"""Every change that the unpacked aiter gets."""

import re
import shutil
from pathlib import Path

REPLACEMENTS = Path(__file__).parent / "replacements"

# These would compile or load GPU code.
_REPLACED_FILES = {
    "__init__.py": "package_init.py",
    "ops/gemm_op_common.py": "gemm_op_common.py",
    "ops/recorders.py": "recorders.py",
}
_EDITS = (
    # Tests that merge at the same time would read each other's table.
    (
        "jit/core.py",
        'f"/tmp/{merge_name}.csv"',
        "f\"{os.environ['AITER_JIT_DIR']}/{merge_name}.csv\"",
    ),
    # This build looks for its own table under the name that it had before, and so ships none.
    ("jit/core.py", "configs/tuned_gemm.csv", "configs/bf16_tuned_gemm.csv"),
    # This build compares a type's name with types, so that without a row it never picks its skinny
    # kernel. Later releases do, and use torch for the other sizes.
    ("tuned_gemm.py", "[dtypes.fp16, dtypes.bf16]", "[str(dtypes.fp16), str(dtypes.bf16)]"),
    ("tuned_gemm.py", "default_config = {}", 'default_config = {"libtype": "torch", "solidx": 0}'),
    # With the namespace given twice, today's torch prints a traceback at exit.
    ("jit/utils/torch_guard.py", 'f"aiter::{loadName}" + schema', "loadName + schema"),
    # The stand-in presents this one too.
    ("jit/utils/chip_info.py", '8: "gfx950",', '8: "gfx950", 9: "gfx1201",'),
)


def apply(package: Path) -> None:
    (package / "ops").mkdir()
    for name, replacement in _REPLACED_FILES.items():
        shutil.copy(REPLACEMENTS / replacement, package / name)
    for name, old, new in _EDITS:
        text = (package / name).read_text()
        assert text.count(old) == 1, f"{name} should have {old} once"
        (package / name).write_text(text.replace(old, new))


def for_host_compiler(padding_source: str) -> str:
    """Its header needs torch's, and serves only to declare the function."""
    body = re.sub(r"(?m)^#include.*$", "", padding_source)
    return f'#include <climits>\nextern "C" {{\n{body}\n}}\n'
