"""Holds a row of somebody's tuned file against the installed library."""

from gemmtune.gemm import Solution, kernel_id
from gemmtune.kernel_names import is_same_kernel
from gemmtune.outcomes import Failed, Tuned
from gemmtune.search.race import confirm
from gemmtune.worker.election import Election
from gemmtune.worker.messages import Claim, Tune
from gemmtune.worker.rig import Rig

_SLOWER = 1.03  # beyond what timing the same solution twice can give


def review(job: Tune, claim: Claim, rig: Rig) -> Tuned | Failed:
    election = Election(job, rig)
    outcome = _uphold(claim.index, claim, election, rig)
    if isinstance(outcome, Tuned):
        return outcome
    if not claim.repair:
        return Failed(job.shape, outcome)
    namesakes = [i for i in rig.problem.space if claim.kernel and _is_named(rig.solution(i), claim)]
    for index in election.rank(namesakes)[:1]:
        if isinstance(found := _uphold(index, claim, election, rig), Tuned):
            return found
    return election.hold()


def _is_named(solution: Solution, claim: Claim) -> bool:
    return claim.kernel in ("", solution.name) or is_same_kernel(claim.kernel, solution.kernel)


def _uphold(index: int, claim: Claim, election: Election, rig: Rig) -> Tuned | str:
    """The row as it stands now, or what is wrong with it."""
    solution, examiner = rig.problem.solution(index), election.examiner
    if solution is None:
        return f"this library build has no solution {index} for these types"
    if not _is_named(solution, claim):
        return f"solution {index} now names another kernel: {solution.kernel}"
    if rig.problem.workspace_bytes(index) is None:
        return f"solution {index} is not supported for this shape"
    is_sound = examiner.is_safe(index, rig.problem.suggested) and examiner.serves_routed_sizes(
        index
    )
    typical_us = rig.time(index, 1) if is_sound else None
    times = typical_us and confirm(rig, index, examiner.safe_default([index]), typical_us)
    if not times:
        if (kernel := kernel_id(solution.kernel)) in rig.ledger.avoided:
            return f"its kernel is in quarantine as {kernel}"
        return examiner.rejected.get(index, f"solution {index} cannot be timed")
    if times.default_time_us and times.time_us > times.default_time_us * _SLOWER:
        return (
            f"slower than the default: {times.time_us:.2f} against {times.default_time_us:.2f} us"
        )
    return election.result(election.pick(index, times.time_us), times.default_time_us)
