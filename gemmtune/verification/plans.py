"""What the two runs of a verification are asked to do."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from gemmtune.consumers.aiter.padding import routed_sizes, serving_row
from gemmtune.gemm import Shape
from gemmtune.ipc.messages import RowToVerify
from gemmtune.journal.coverage import MAX_COVERED_M, covered_layer
from gemmtune.journal.state import State
from gemmtune.sizes import Runs, Sizes
from gemmtune.supervisor.scheduling.plan import Plan
from gemmtune.supervisor.scheduling.spans import spans_of
from gemmtune.verification.rows import ListedRow


def plan_to_check(
    ours: Sequence[ListedRow], listed: Sequence[ListedRow], will_repair: bool
) -> Plan:
    """A repaired row goes to every export, so it must hold at all that aiter can pad to it."""
    by_layer = defaultdict(set)
    gpus = {(row.cells["gfx"], row.cells["cu_num"]) for row in listed}
    for row in listed if len(gpus) == 1 else ours:
        if row.shape and not row.is_exact:
            by_layer[row.shape.layer].add(row.shape.m)
    rows = {}
    for row in ours:
        if row.shape is None or row.between:
            continue
        rows[row.shape] = to_verify = RowToVerify(row.index, row.kernel)
        if row.is_exact and not will_repair:
            rows[row.shape] = replace(to_verify, is_exact=True, further_sizes=row.further_sizes)
        elif not will_repair:
            shadowed = _shadowed(row.shape, by_layer[row.shape.layer])
            rows[row.shape] = replace(to_verify, shadowed_sizes=shadowed)
    return Plan(list(rows), rows_to_verify=rows)


def _shadowed(shape: Shape, rows: set[int]) -> Runs:
    sizes = routed_sizes(shape) if shape.m <= MAX_COVERED_M and len(rows) > 1 else ()
    return Sizes.of(m for m in sizes if serving_row(m, shape.n, rows) != shape.m).runs


def plan_to_repair(first: Plan, ours: Sequence[ListedRow], journal: State | None) -> Plan:
    """Ranges are chosen afresh, since the defaults have changed too. Their kernels go first."""
    kernels: dict[Shape, dict[str, Sizes]] = defaultdict(lambda: defaultdict(Sizes))
    for row in ours:
        if row.shape and row.further_sizes:
            kernels[replace(row.shape, m=1)][row.kernel] |= Sizes.of_runs(row.further_sizes)
    started = journal.started if journal else None
    for layer, ranges in journal.ranges_by_layer().items() if journal else ():
        for covered, sizes in ranges:
            kernels[layer][covered.solution.kernel] |= sizes
    for span in started.spans if started else ():
        kernels[replace(span.shape, m=1)][""] |= Sizes.of_runs(span.sizes)
    wanted: dict[Shape, Sizes] = defaultdict(Sizes)
    for layer, by_kernel in kernels.items():
        for sizes in by_kernel.values():
            wanted[layer] |= sizes
    for shape in first.shapes:
        if (own := covered_layer(shape)) in wanted and own and shape.m <= MAX_COVERED_M:
            wanted[own] -= Sizes.of([shape.m])
    spans = spans_of(wanted)
    return replace(
        first,
        rows_to_verify={s: replace(row, repair=True) for s, row in first.rows_to_verify.items()},
        calls=journal.calls if journal else {},
        models=started.models if started else (),
        spans=spans,
        span_kernels={
            span.shape: tuple(
                kernel
                for kernel, sizes in kernels[replace(span.shape, m=1)].items()
                if kernel and sizes & Sizes.of_runs(span.sizes)
            )
            for span in spans
        },
    )
