"""hipBLASLt's override file, which changes the first answer of the library's heuristic."""

from collections.abc import Hashable
from functools import partial
from itertools import pairwise

from gemmtune.formats.entries import Entry, choose_entries, torch_workspace_bytes
from gemmtune.formats.export import Export, ExportOptions, Format, identity_of
from gemmtune.formats.features import PADDING, describe_features, lacking
from gemmtune.formats.hipblaslt.bench_command import BENCH_TYPE_NAMES
from gemmtune.formats.models.weight_padding import padded_form
from gemmtune.gemm import Identity, Shape
from gemmtune.journal.state import State

# One parser finds its columns by name; an earlier one wants exactly 37 and goes by position.
# So kernel_name, without which a new build with no revision drops the entry, has the place of
# rotating_buffer, which no parser reads.
_HEADER = (
    "transA,transB,grouped_gemm,batch_count,m,n,k,alpha,lda,stride_a,beta,ldb,stride_b,"
    "ldc,stride_c,ldd,stride_d,a_type,b_type,c_type,d_type,compute_type,"
    "scaleA,scaleB,scaleC,scaleD,amaxD,activation_type,bias_vector,bias_type,kernel_name,"
    "hipblaslt-Gflops,hipblaslt-GB/s,us,solution_index,gcnArchName,CUs"
)
_KEY_COLUMNS = ("transA", "transB", "batch_count", "m", "n", "k", "a_type", "c_type")
_FEATURES = {"bias", "scale", "preshuffled", "layout", "batch", *PADDING, *BENCH_TYPE_NAMES}
_VERSION_PREFIX = "Git Version: "


def _render(state: State, options: ExportOptions) -> Export:
    identity = identity_of(state)
    limit_bytes = torch_workspace_bytes(state.torch)
    why_not_held = partial(_why_not_held, _tuned_only_for_aiter(state, identity.gfx))
    entries = choose_entries(state, why_not_held, _key, limit_bytes, lowest_index=1)
    revision = identity.library_version.partition("-")[2]
    lines = [_VERSION_PREFIX + revision]
    for _, entry in sorted(entries.by_key.items()):
        lines += [_HEADER, _values(entry, identity)]
    notes = ["An entry also serves untuned calls that differ only in bias, scales or strides."]
    if not revision:
        notes.append("This hipBLASLt has no revision, so it will not reject the file once stale.")
    if identity.gfx.startswith("gfx11"):
        notes.append(
            "On gfx11, torch may not call hipBLASLt at all unless TORCH_BLAS_PREFER_HIPBLASLT=1."
        )
    return entries.export(lines, *notes)


def _tuned_only_for_aiter(state: State, gfx: str) -> set[Shape]:
    """The packed forms of a model's padded layers. aiter names its solution, and asks no heuristic.

    One that a log saw called, or at which a solution was wrong, keeps its say in the entry.
    """
    calls = state.calls
    return {
        shape
        for shape in state.results
        if (padded := padded_form(shape, gfx)) and state.row(padded)
        if not calls.get(shape) and not state.rejected.get(shape)
    }


def _why_not_held(only_for_aiter: set[Shape], shape: Shape) -> str | None:
    if missing := describe_features(shape, lacking(shape, _FEATURES)):
        return f"the override file cannot hold {' or '.join(missing)}"
    if shape in only_for_aiter:
        return "vLLM pads this weight on gfx11, and the padded form has the same key"
    return None


def _key(shape: Shape) -> str:
    types = BENCH_TYPE_NAMES[shape.dtype], BENCH_TYPE_NAMES[shape.out_dtype]
    return ",".join(map(str, (*shape.layout.value, shape.batch, shape.n, shape.m, shape.k, *types)))


def _values(entry: Entry, identity: Identity) -> str:
    shape, time_us = entry.shapes[0], entry.pick.time_us
    matrices = shape.a, shape.b, shape.d
    a, b, d = ((each.ld, each.batch_stride) for each in matrices)
    size_bytes = sum(each.size_bytes for each in matrices)
    types = shape.dtype, shape.out_dtype, shape.bias_dtype
    given, made, bias = (BENCH_TYPE_NAMES[each] for each in types)
    rates = (f"{amount / time_us / 1e3:.6g}" for amount in (shape.flops, size_bytes))
    cells = (
        *(*shape.layout.value, 0, shape.batch, shape.n, shape.m, shape.k),
        *(1, *a, 0, *b, *d, *d),
        *(given, given, made, made, "f32_r"),
        *(0, 0, 0, 0, 0, "none", int(shape.bias), bias, entry.pick.solution.kernel),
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
