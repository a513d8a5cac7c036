"""What would harm a server, and the remedy."""

from collections.abc import Iterable
from contextlib import suppress

from gemmtune.consumers.aiter import writer as aiter
from gemmtune.consumers.consumer import Export, ExportOptions, UnsafeRows
from gemmtune.errors import GemmtuneError
from gemmtune.gemm import Shape
from gemmtune.journal.files import RunFiles
from gemmtune.journal.state import State
from gemmtune.report.run_status import RunStatus
from gemmtune.report.wording import listing, typed


def unsafe_defaults(status: RunStatus) -> list[str]:
    """Where, and why."""

    def named(shape: Shape) -> str:
        return f" ({layer.name})" if (layer := status.layer_of(shape)) else ""

    return [f"{shape}{named(shape)}: {flaw}" for shape, flaw in status.unsafe_defaults.items()] + [
        f"{sizes} of {each.layer}{named(each.layer.one_token)}: solution {default.index}"
        for each in status.coverage
        for default, sizes in each.unsafe_defaults.items()
    ]


def where_default(state: State, kernel: str) -> list[str]:
    """The sizes, of those in the output, at which the library picks the kernel by itself."""
    rows = state.results.values()
    return [
        str(row.shape) for row in rows if row.default and row.default.solution.kernel == kernel
    ] + [
        f"{each.sizes} of {layer}"
        for layer in state.table.covered_layers
        for each in state.table.all_ranges(layer)
        if each.unsafe_default and each.unsafe_default.kernel == kernel
    ]


def describe_withdrawn(state: State, files: RunFiles) -> list[str]:
    """Says which choices a verdict has withdrawn that nothing replaces yet, and what to run."""
    table = state.table
    lost = [str(shape) for shape in table.withdrawn_rows()]
    for layer in table.covered_layers:
        if sizes := table.withdrawn_sizes(layer):
            lost.append(f"{sizes} of {layer}")
    if not lost:
        return []
    title = "Withdrawn as unsafe, and left to the library's default"
    command = f"gemmtune export {typed(files.output)}"
    return [*listing(title, lost), f"  To choose replacements, run this on the GPU: {command}"]


def remedy(state: State) -> list[str]:
    if not (state.identity and state.identity.backend == "hipblaslt"):
        return ["Remedy: only another build of this library, since no server takes our picks."]
    return [
        "Remedy: serve with the exports, which replace it at the sizes that they hold.",
        "Other sizes still get the default: --up-to must cover the server's largest batch.",
    ]


def unsafe_defaults_warning(status: RunStatus, more: str, most: int) -> list[str]:
    title = "WARNING: the library's DEFAULT, which runs wherever no tuned row does, is unsafe at"
    lines = listing(title, unsafe_defaults(status), more, most)
    return lines and [*lines, *(f"  {line}" for line in remedy(status.state))]


def unsafe_rows_of_others(state: State, files: RunFiles) -> UnsafeRows | None:
    """For those who have no exports at hand. `export` says why a table cannot be read."""
    with suppress(GemmtuneError, OSError):
        if state.quarantine:
            return aiter.FORMAT.render(state, ExportOptions(files.output)).unsafe_rows
    return None


def unsafe_rows_in(exports: Iterable[Export | None]) -> UnsafeRows | None:
    return next((each.unsafe_rows for each in exports if each and each.unsafe_rows), None)


def unsafe_rows_warning(rows: UnsafeRows | None, more: str, most: int | None) -> list[str]:
    if rows is None:
        return []
    title = (
        f"WARNING: do not serve {rows.file} as it is. Serve the aiter export, "
        "which leaves out its rows that name a quarantined kernel"
    )
    return listing(title, rows.descriptions, more, most)
