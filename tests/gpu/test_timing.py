"""Times on a real GPU do not depend on what ran before."""

from statistics import median

import pytest

from gemmtune.gemm import DType
from tests.gpu import needs
from tests.support import shape

pytestmark = needs.nvidia_gpu


def test_a_check_does_not_change_the_times_that_follow_it():
    from bench.gpu import Gpu

    with Gpu().launcher(shape(256, 128, 4096, DType.BF16, DType.FP32)) as launcher:
        default = launcher.gemm.suggested[0]
        before_us = median(launcher.time(default, 32) for _ in range(9))
        assert launcher.flaw(default) is None
        after_us = median(launcher.time(default, 32) for _ in range(9))

    assert after_us == pytest.approx(before_us, rel=0.03)


def test_a_short_batch_gives_the_time_of_a_long_one():
    """The fixed cost is measured with fills, and must hold for a graph of GEMMs."""
    from bench.gpu import Gpu

    with Gpu().launcher(shape(256, 128, 4096, DType.BF16, DType.FP32)) as launcher:
        default = launcher.gemm.suggested[0]
        short_us, long_us = (median(launcher.time(default, n) for _ in range(15)) for n in (4, 32))

    assert short_us == pytest.approx(long_us, rel=0.1)
