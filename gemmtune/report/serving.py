"""Which servers a run's exports are of use to."""

from collections.abc import Sequence

from gemmtune.exports.publisher import WrittenExport
from gemmtune.gemm import Shape
from gemmtune.report.run_status import RunStatus
from gemmtune.serving.server_variables import SERVERS, formats_read_by


def why_no_server(status: RunStatus) -> str | None:
    identity = status.state.identity
    if identity is None or identity.backend == "hipblaslt":
        return None
    if identity.backend == "cpu":
        return "This ran on the CPU, so no AMD server will match these rows."
    return f"This ran on {identity.model}, so no AMD server will match these rows."


def served_shapes(exports: Sequence[WrittenExport]) -> dict[str, set[Shape]]:
    """By the format's name, for the files that serve any."""
    return {
        each.kind.name: set(each.export.held)
        for each in exports
        if each.export and each.export.held and not each.obstacle
    }


def servers(status: RunStatus, formats: Sequence[str]) -> list[str]:
    """The values of `gemmtune env --for` that these formats serve, the likeliest first."""
    if (identity := status.state.identity) is None or why_no_server(status):
        return []
    is_training = any(step.kind == "training" for gain in status.gains for step in gain.steps)
    return [
        server
        for server in (("torch",) if is_training else SERVERS)
        if set(formats) & set(formats_read_by(server, identity.gfx))
    ]
