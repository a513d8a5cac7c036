"""hipBLASLt's override file, which changes the first answer of the library's heuristic."""

from collections.abc import Hashable
from itertools import pairwise

from gemmtune.formats.entries import Entry, choose_entries, torch_workspace_bytes
from gemmtune.formats.export import Export, ExportOptions, Format, identity_of
from gemmtune.formats.features import PADDING, describe_features, lacking
from gemmtune.formats.hipblaslt.bench_command import BENCH_TYPE_NAMES
from gemmtune.gemm import Identity, Shape
from gemmtune.journal.state import State

# One parser finds its columns by name; an earlier one wants exactly 37 and goes by position.
_HEADER = (
    "transA,transB,grouped_gemm,batch_count,m,n,k,alpha,lda,stride_a,beta,ldb,stride_b,"
    "ldc,stride_c,ldd,stride_d,a_type,b_type,c_type,d_type,compute_type,"
    "scaleA,scaleB,scaleC,scaleD,amaxD,activation_type,bias_vector,bias_type,rotating_buffer,"
    "hipblaslt-Gflops,hipblaslt-GB/s,us,solution_index,gcnArchName,CUs"
)
_KEY_COLUMNS = ("transA", "transB", "batch_count", "m", "n", "k", "a_type", "c_type")
_FEATURES = {"bias", "scale", "preshuffled", "layout", "batch", *PADDING, *BENCH_TYPE_NAMES}
_VERSION_PREFIX = "Git Version: "


def _render(state: State, options: ExportOptions) -> Export:
    identity = identity_of(state)
    limit_bytes = torch_workspace_bytes(state.torch)
    entries = choose_entries(state, _why_not_held, _key, limit_bytes, lowest_index=1)
    revision = identity.library_version.partition("-")[2]
    lines = [_VERSION_PREFIX + revision]
    for _, entry in sorted(entries.by_key.items()):
        lines += [_HEADER, _values(entry, identity)]
    notes = ["An entry also serves untuned calls that differ only in bias, scales or strides."]
    if not revision:
        notes.append("This hipBLASLt has no revision, so it will not reject the file once stale.")
    return entries.export(lines, *notes)


def _why_not_held(shape: Shape) -> str | None:
    missing = describe_features(shape, lacking(shape, _FEATURES))
    return f"the override file cannot hold {' or '.join(missing)}" if missing else None


def _key(shape: Shape) -> str:
    types = BENCH_TYPE_NAMES[shape.dtype], BENCH_TYPE_NAMES[shape.out_dtype]
    return ",".join(map(str, (*shape.layout.value, shape.batch, shape.n, shape.m, shape.k, *types)))


def _values(entry: Entry, identity: Identity) -> str:
    shape, time_us = entry.shapes[0], entry.pick.time_us
    matrices = shape.a, shape.b, shape.d
    a, b, d = ((each.ld, each.batch_stride) for each in matrices)
    size_bytes = sum(each.size_bytes for each in matrices)
    given, made = BENCH_TYPE_NAMES[shape.dtype], BENCH_TYPE_NAMES[shape.out_dtype]
    rates = (f"{amount / time_us / 1e3:.6g}" for amount in (shape.flops, size_bytes))
    cells = (
        *(*shape.layout.value, 0, shape.batch, shape.n, shape.m, shape.k),
        *(1, *a, 0, *b, *d, *d),
        *(given, given, made, made, "f32_r"),
        *(0, 0, 0, 0, 0, "none", int(shape.bias), made, 512),
        *(*rates, f"{time_us:.6g}", entry.pick.solution.index, identity.gfx, identity.cu_num),
    )
    return ",".join(map(str, cells))


def _keys_in(lines: list[str]) -> set[Hashable] | None:
    if not lines[0].startswith(_VERSION_PREFIX):
        return None
    rows = (
        dict(zip(header.strip().split(","), values.strip().split(","), strict=False))
        for header, values in pairwise(lines)
        if "transA" in header
    )
    return {",".join(row.get(column, "") for column in _KEY_COLUMNS) for row in rows}


FORMAT = Format(
    "hipblaslt",
    "any program that asks hipBLASLt's heuristic, such as vLLM without TunableOp",
    "hipblaslt_override.txt",
    _render,
    _keys_in,
    lambda path: {"HIPBLASLT_TUNING_OVERRIDE_FILE": str(path)},
    proof="with HIPBLASLT_LOG_MASK=32, each call's --solution_index is the one in the file",
)
