"""What the two runs of a verification are asked to do."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from gemmtune.consumers.aiter.padding import routed_runs, serving_row
from gemmtune.gemm import Shape
from gemmtune.journal.state import State
from gemmtune.layers import MAX_COVERED_TOKENS, Layer
from gemmtune.sizes import Runs, Sizes, sizes_in
from gemmtune.supervisor.plan import Plan, cut_into_jobs, without_shapes
from gemmtune.verification.rows import ListedRow
from gemmtune.worker.jobs.verify_row import Claim


def plan_to_check(
    ours: Sequence[ListedRow], listed: Sequence[ListedRow], will_repair: bool
) -> Plan:
    """Returns the plan that runs each row that is for this GPU and library.

    A repaired row goes to every export, so it must hold at all that aiter can pad to it.
    """
    row_sizes: dict[Layer, set[int]] = defaultdict(set)
    gpus = {(row.cells["gfx"], row.cells["cu_num"]) for row in listed}
    for row in listed if len(gpus) == 1 else ours:
        if row.shape and not row.is_exact:
            row_sizes[Layer.of(row.shape)].add(row.shape.m)
    claims = {}
    for row in ours:
        if row.shape is None or row.between:
            continue
        claims[row.shape] = claim = Claim(row.index, row.kernel)
        if row.is_exact and not will_repair:
            claims[row.shape] = replace(claim, is_exact=True, further_sizes=row.further_sizes)
        elif not will_repair:
            shadowed = _shadowed(row.shape, row_sizes[Layer.of(row.shape)])
            claims[row.shape] = replace(claim, shadowed_sizes=shadowed)
    return Plan(list(claims), claims=claims)


def _shadowed(shape: Shape, rows: set[int]) -> Runs:
    """Returns the sizes that aiter would pad to the shape's row, if no other row took them."""
    if shape.m > MAX_COVERED_TOKENS or len(rows) < 2:
        return ()
    routed = sizes_in(routed_runs(shape))
    return Sizes.of(m for m in routed if serving_row(m, shape.n, rows) != shape.m).runs


def plan_to_repair(first: Plan, ours: Sequence[ListedRow], journal: State | None) -> Plan:
    """Returns the plan that replaces bad rows, and covers again what the old file covered.

    Ranges are chosen afresh, since the defaults have changed too. Their kernels are tried first.
    """
    kernels: dict[Layer, dict[str, Sizes]] = defaultdict(lambda: defaultdict(Sizes))
    for row in ours:
        if row.shape and row.further_sizes:
            kernels[Layer.of(row.shape)][row.kernel] |= Sizes.of_runs(row.further_sizes)
    if journal:
        for layer, ranges in journal.table.ranges_between_rows().items():
            for choice, served in ranges:
                kernels[layer][choice.solution.kernel] |= served
    wanted = {layer: Sizes.union(by_kernel.values()) for layer, by_kernel in kernels.items()}
    started = journal.started if journal else None
    if started:
        for asked in started.sizes:
            wanted[asked.layer] = wanted.get(asked.layer, Sizes()) | asked.sizes

    sizes = cut_into_jobs(without_shapes(wanted, first.shapes))
    return replace(
        first,
        repairs_claims=True,
        calls=journal.calls if journal else {},
        models=started.models if started else (),
        sizes=sizes,
        kernels_to_try_first={
            part: tuple(
                kernel
                for kernel, served in kernels[part.layer].items()
                if kernel and served & part.sizes
            )
            for part in sizes
        },
    )
