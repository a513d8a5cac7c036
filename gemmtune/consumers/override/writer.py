"""hipBLASLt's override file, which changes the first answer of the library's heuristic."""

from collections.abc import Callable, Hashable, Iterator
from functools import partial
from itertools import pairwise, starmap

from gemmtune.consumers.consumer import Export, ExportOptions, Format, identity_of
from gemmtune.consumers.entries import choose_entries
from gemmtune.consumers.override.reader import VERSION_PREFIX
from gemmtune.gemm import DType, Identity, Shape, Solution
from gemmtune.inputs.logs.bench_command import ACTIVATION_NAMES, COMPUTE_NAMES
from gemmtune.inputs.models.weight_padding import padded_form
from gemmtune.journal.records import torch_workspace_bytes
from gemmtune.journal.state import State
from gemmtune.shape_features import PADDING, describe_features, lacking

# One parser finds its columns by name; an earlier one wants exactly 37 and goes by position.
# So kernel_name, without which a new build with no revision drops the entry, has the place of
# rotating_buffer, which no parser reads.
_HEADER = (
    "transA,transB,grouped_gemm,batch_count,m,n,k,alpha,lda,stride_a,beta,ldb,stride_b,"
    "ldc,stride_c,ldd,stride_d,a_type,b_type,c_type,d_type,compute_type,"
    "scaleA,scaleB,scaleC,scaleD,amaxD,activation_type,bias_vector,bias_type,kernel_name,"
    "hipblaslt-Gflops,hipblaslt-GB/s,us,solution_index,gcnArchName,CUs"
)
# The library turns compute_type into a type in which xf32 is f32, so that tells no calls apart.
_KEY_COLUMNS = ("transA", "transB", "batch_count", "m", "n", "k", "a_type", "b_type", "c_type")
_FEATURES = {
    *("bias", "scale", "preshuffled", "layout", "batch", *PADDING, *DType),
    *("beta", "activation", "b_dtype", "bias_type", "strides"),
}


def _render(state: State, options: ExportOptions) -> Export:
    identity = identity_of(state)
    limit_bytes = torch_workspace_bytes(state.torch)
    why_not_held = partial(_why_not_held, _tuned_only_for_aiter(state, identity.gfx))
    entries = choose_entries(state, why_not_held, entry_key, limit_bytes, lowest_index=1)
    revision = identity.library_version.partition("-")[2]

    def lines() -> Iterator[str]:
        yield VERSION_PREFIX + revision
        for _, entry in sorted(entries.by_key.items()):
            shape, choice = entry.shapes[0], entry.choice
            yield _entry_writer(shape, choice.solution, identity)(shape.m, choice.time_us)
        for each in entries.ranges:
            write = _entry_writer(each.choice.layer.one_token, each.choice.solution, identity)
            yield from starmap(write, each.times_us())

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
    calls, rejected_at = state.calls, {each.shape for each in state.rejections()}
    layers = {layer.one_token for layer in state.table.covered_layers}
    covered = {layer for layer in layers if padded_form(layer, gfx) in layers}
    return covered.difference(state.results) | {
        shape
        for shape in state.results
        if (padded := padded_form(shape, gfx)) and state.table.row(padded)
        if not calls.get(shape) and shape not in rejected_at
    }


def _why_not_held(only_for_aiter: set[Shape], shape: Shape) -> str | None:
    if missing := describe_features(shape, lacking(shape, _FEATURES)):
        return f"the override file cannot hold {' or '.join(missing)}"
    if shape in only_for_aiter:
        return "vLLM pads this weight on gfx11, and the padded form has the same key"
    return None


def entry_key(shape: Shape) -> str:
    types = (
        shape.dtype.bench_name,
        (shape.b_dtype or shape.dtype).bench_name,
        shape.out_dtype.bench_name,
    )
    return ",".join(map(str, (*shape.layout.value, shape.batch, shape.n, shape.m, shape.k, *types)))


def _entry_writer(
    shape: Shape, solution: Solution, identity: Identity
) -> Callable[[int, float], str]:
    """From M and a time to the entry's two lines. Only a covered layer is given another M."""
    a, b, d = shape.a, shape.b, shape.d
    types = (each.dtype.bench_name for each in (a, b, d, d))
    epilogue = ACTIVATION_NAMES[shape.activation], int(shape.bias), shape.bias_dtype.bench_name
    start = _joined(*shape.layout.value, 0, shape.batch, shape.n)
    of_a = _joined(shape.k, 1, a.ld, a.batch_stride, f"{shape.beta:g}")
    middle = _joined(
        *(*types, COMPUTE_NAMES[shape.dtype.compute]),
        *(0, 0, 0, 0, 0, *epilogue, solution.kernel),
    )
    end = _joined(solution.index, identity.gfx, identity.cu_num)
    own_m, flops, a_bytes, token_bytes = (
        shape.m,
        shape.flops,
        a.size_bytes,
        b.size_bytes + d.size_bytes,
    )
    b_stride, d_stride = b.batch_stride, d.batch_stride

    def write(m: int, time_us: float) -> str:
        of_d = f"{d.ld},{d_stride * m // own_m}"
        per_us = 1e-3 / time_us
        rates = (
            f"{flops * m / own_m * per_us:.6g},{(a_bytes + token_bytes * m / own_m) * per_us:.6g}"
        )
        sizes = f"{start},{m},{of_a},{b.ld},{b_stride * m // own_m},{of_d},{of_d}"
        return f"{_HEADER}\n{sizes},{middle},{rates},{time_us:.6g},{end}"

    return write


def _joined(*cells: object) -> str:
    return ",".join(map(str, cells))


def _keys_in(lines: list[str]) -> set[Hashable] | None:
    if not lines[0].startswith(VERSION_PREFIX):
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
