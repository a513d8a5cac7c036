"""Decides when counts of faults are too unequal to be chance. It sees only numbers."""

import math
from collections.abc import Sequence

from gemmtune.journal.records import Tally

# For one suspect on a machine with no other fault. Each further fault makes it stricter.
_CONVICTION_CHANCE = 1e-4
_MIN_RETRIAL_FAULTS = 2
_UNSEEN_FAULTS = 3  # none in n launches still allows a rate of 3 / n
_RETIREMENT_CHANCE = 1e-4
_TOLERATED_RATIO = 2  # sound GPUs need not be exactly alike


def faults_more_than_controls(
    retrial: Sequence[Tally], controls: Sequence[Tally], other_faults: int
) -> bool:
    """Says whether a suspect faults clearly more often than other kernels on the same GPUs.

    Both sequences have a tally for each GPU, in one order. Each of `other_faults` gave chance
    another try, so the test gets stricter with them.
    """
    faults = sum(each.faults for each in retrial)
    expected = sum(
        own.launches * (control.faults + _UNSEEN_FAULTS) / max(1, control.launches)
        for own, control in zip(retrial, controls, strict=True)
    )
    chance = expected**faults / math.factorial(faults)  # bounds the Poisson tail from above
    return faults >= _MIN_RETRIAL_FAULTS and chance < _CONVICTION_CHANCE / (1 + other_faults) ** 2


def stands_out(faults: int, launches: int, others_faults: int, others_launches: int) -> bool:
    """Says whether one GPU has too many of all faults for its share of the launches."""
    if not others_launches or not faults:
        return False
    weight = _TOLERATED_RATIO * max(launches, faults)
    share, total = weight / (weight + others_launches), faults + others_faults
    if faults <= share * total:
        return False
    chance = sum(_binomial(count, total, share) for count in range(faults, total + 1))
    return chance < _RETIREMENT_CHANCE


def _binomial(count: int, total: int, share: float) -> float:
    ways = math.lgamma(total + 1) - math.lgamma(count + 1) - math.lgamma(total - count + 1)
    return math.exp(ways + count * math.log(share) + (total - count) * math.log1p(-share))
